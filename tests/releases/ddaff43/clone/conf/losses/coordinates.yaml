# For a model of your own that has no heatmaps.
coordinates:
  _target_: posefeed.models.losses.CoordinateLoss
  weight: 1.0
