# @package _global_
# A larger model on larger frames, trained for longer.
image_side: 384
preset:
  backbone: resnet50.a1_in1k
  max_stride: 32
  frozen_stride: 0
  channels: 128
loader:
  batch_size: 16
optimizer:
  lr: 1.0e-3
trainer:
  steps_scale: 400
