heatmap:
  _target_: posefeed.models.losses.HeatmapLoss
  weight: 1.0
  sigma: 1.0 # in heatmap cells of 4 pixels
