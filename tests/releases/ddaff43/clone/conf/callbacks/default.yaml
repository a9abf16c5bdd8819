# The best model and the last checkpoint are always saved.
progress:
  _target_: posefeed.training.callbacks.Progress
