heatmap:
  _target_: posefeed.models.losses.HeatmapLoss
  weight: 1.0
  sigma: 0.75 # in heatmap cells of 4 pixels
