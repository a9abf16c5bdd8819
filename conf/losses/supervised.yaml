heatmap:
  _target_: posefeed.losses.labelled.HeatmapLoss
  weight: 1.0
  sigma: ${oc.select:...preset.sigma,null} # in heatmap cells of 4 pixels; null leaves it to the plan
