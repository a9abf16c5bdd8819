# @package _global_
# With --multirun: Optuna searches for the lowest validation error. The command line can replace or add ranges.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1 # trials that are launched together
    max_failure_rate: 1.0
    sampler:
      seed: 0 # the same trials come again, so resume=true continues a search
    params:
      optimizer.lr: tag(log, interval(3e-4, 1e-2))
