# @package _global_
# The commands make their own folders and print their own log.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  callbacks:
    sweep:
      _target_: posefeed.cli.sweeps.Sweep
  help:
    template: "`--cfg job` prints every key with its value, and `--multirun` sweeps over comma-separated values."
