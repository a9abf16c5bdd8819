# @package _global_
# What `make demo` runs: a small model, trained from scratch so that nothing is downloaded.
defaults:
  - override /augment: mild

image_side: 144
model:
  backbone: resnet10t
  pretrained: false
  channels: 32
augment:
  rotation: 180
trainer:
  max_steps: 500
