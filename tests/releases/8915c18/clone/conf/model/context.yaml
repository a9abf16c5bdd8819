# Sees two frames before and two after the one that it predicts.
defaults:
  - heatmap
  - _self_

recurrent_channels: 32
