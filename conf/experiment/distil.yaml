# @package _global_
# A small, fast student that learns from the labels, and from what a teacher sees in the videos. See docs/distilling.md.
defaults:
  - override /distillation: video

prefer_int8: true
image_side: 128
model:
  frozen_stride: 0
  blocks: 1
  width: 1.0
  channels: 32
  dilated_channels: 64
augment:
  rotation: 12
  scale: 0.15
  stretch: 0.08
  shift: 0.08
  brightness: 0.3
  contrast: 0.3
  patches: 3
losses:
  heatmap:
    sigma: 0.5 # cells are large here
  coordinates: # which sharpens a point's place within its cell
    _target_: posefeed.losses.labelled.CoordinateLoss
    weight: 0.3
loader:
  batch_size: 8
trainer:
  max_steps: 2000
