# Sees all the views of a moment together.
defaults:
  - heatmap
  - /losses/reprojection@_global_.losses
  - _self_

view_votes: 4.0
