_target_: posefeed.training.schedules.multi_step
milestones: [0.5, 0.67, 0.83] # fractions of the steps
gamma: 0.5
