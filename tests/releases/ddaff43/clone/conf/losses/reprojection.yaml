# A part of model=multiview and losses=multiview. It is left out where there is no calibration.
reprojection:
  _target_: posefeed.models.consistency.ReprojectionLoss
  weight: 0.5
  ramp: [0.3, 0.6]
  tolerance: null # pixels; null is what 95% of the labels keep to
