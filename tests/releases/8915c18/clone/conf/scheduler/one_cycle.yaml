_target_: posefeed.training.schedules.one_cycle
warmup: 0.1 # fraction of the steps
