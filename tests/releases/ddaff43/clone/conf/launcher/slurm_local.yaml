# @package _global_
# With --multirun: what launcher=slurm does, but all at once on this machine. For trying a sweep before submitting it.
defaults:
  - override /hydra/launcher: submitit_local

hydra:
  launcher:
    timeout_min: 1440
