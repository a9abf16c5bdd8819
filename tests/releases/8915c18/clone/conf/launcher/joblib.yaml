# @package _global_
# With --multirun: jobs side by side on this machine, which share its CPUs evenly.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: 2
    batch_size: 1
