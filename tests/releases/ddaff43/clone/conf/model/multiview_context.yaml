# Sees five frames of every view.
defaults:
  - multiview
  - _self_

recurrent_channels: 32
