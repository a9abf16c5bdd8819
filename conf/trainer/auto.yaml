_target_: posefeed.training.run.TrainerSettings
accelerator: auto # a GPU if there is one
precision: auto # mixed on a GPU, float32 on a CPU
max_steps: null # null is steps_scale times the square root of the number of training frames
steps_scale: 80
val_check_interval: null # steps; null validates ten times
lightning: {} # further arguments of Lightning's Trainer, as in +trainer.lightning.profiler=simple
