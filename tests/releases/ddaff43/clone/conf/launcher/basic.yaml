# @package _global_
# With --multirun: one job after another, in this process. It is the default.
defaults:
  - override /hydra/launcher: basic
