# @package _global_
# One step, one validation, and every file of a run: the quickest way to see that a change works.
precompile: false
trainer:
  max_steps: 1
