heatmap:
  _target_: posefeed.losses.labelled.HeatmapLoss
  weight: 1.0
  sigma: ${oc.select:...preset.sigma,0.75} # in heatmap cells of 4 pixels
