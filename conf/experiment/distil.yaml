# @package _global_
# A small, fast student that learns from the labels, and from what a teacher sees in the videos. See docs/distilling.md.
defaults:
  - override /augment: student
  - override /distillation: video

image_side: 128
preset:
  frozen_stride: 0
  blocks: 1 # keep only the first block in each stage of the ResNet, ...
  width: 0.5 # ... and half of the channels inside it
  channels: 32
  dilated_channels: 64
  sigma: 0.5 # cells are large here
losses:
  coordinates: # which sharpens a point's place within its cell
    _target_: posefeed.losses.labelled.CoordinateLoss
    weight: 0.3
loader:
  batch_size: 8
trainer:
  max_steps: 4000
