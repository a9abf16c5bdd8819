# @package _global_
# With --multirun: a SLURM array. Add your cluster's own, as in hydra.launcher.partition=gpu.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    name: posefeed
    gpus_per_node: 1
    cpus_per_task: 8
    mem_gb: 32
    timeout_min: 240
    max_num_timeout: 20 # a job that is out of time or preempted saves, is requeued, and resumes
    array_parallelism: 32
