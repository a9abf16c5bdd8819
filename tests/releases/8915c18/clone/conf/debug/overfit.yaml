# @package _global_
# Train and validate on one batch, without augmentation. The error should fall to about a pixel.
defaults:
  - override /augment: none

precompile: false
dataset:
  jitter: 0
trainer:
  overfit_batches: 1
  max_steps: 200
