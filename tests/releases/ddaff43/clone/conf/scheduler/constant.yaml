_target_: posefeed.training.schedules.constant
