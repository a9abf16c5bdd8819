_target_: posefeed.training.settings.TrainerSettings
accelerator: auto # cpu or gpu; auto is a GPU if there is one
devices: 1
num_nodes: 1
precision: auto # mixed on a GPU; on a CPU the plan decides
max_steps: null # how long to train; null is steps_scale times the square root of the number of training frames
steps_scale: null # for max_steps; null leaves it to the plan
learn_all: null # this share of the steps, at the end, also learns from the validation frames; the plan decides
max_minutes: null # stop after this time; resume=true can continue the run
val_check_interval: null # the steps between validations; null validates ten times
keep: last # the weights of the last step; or best, those with the lowest mean validation error
checkpoint_minutes: 5 # the longest that a kill can set a run back
accumulate_grad_batches: 1 # batches in each step
overfit_batches: 0 # above 0, train and validate on only this many batches
lightning: {} # further arguments of Lightning's Trainer; +trainer.gradient_clip_val=1 also ends up here
