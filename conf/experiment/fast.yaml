# @package _global_
# A narrower decoder on smaller frames, which predicts several times faster.
image_side: 112
preset:
  backbone: resnet18.a1_in1k
  frozen_stride: 0 # the first layers have to adapt to so small an animal
  channels: 32
  dilated_channels: 64
  sigma: 0.5 # cells are large here
trainer:
  steps_scale: 160
