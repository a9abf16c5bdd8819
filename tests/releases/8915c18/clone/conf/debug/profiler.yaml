# @package _global_
# A short run that writes the time of each of Lightning's hooks to fit-profile.txt.
precompile: false
trainer:
  max_steps: 30
  lightning:
    profiler:
      _target_: lightning.pytorch.profilers.SimpleProfiler
      filename: profile
