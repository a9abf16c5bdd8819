defaults:
  - default
  - _self_

early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val/pixel_error_mean
  patience: 3 # validations without a new lowest error
  check_on_train_epoch_end: false
