_target_: posefeed.training.settings.TrainerSettings
accelerator: auto # a GPU if there is one
devices: 1
num_nodes: 1
precision: auto # mixed on a GPU, float32 on a CPU
max_steps: null # null is steps_scale times the square root of the number of training frames
steps_scale: 80
max_minutes: null # then stop and finish the run, which resume=true can continue
val_check_interval: null # steps; null validates ten times
checkpoint_minutes: 5 # the longest that a kill can set a run back
lightning: {} # further arguments of Lightning's Trainer, as in +trainer.lightning.profiler=simple
