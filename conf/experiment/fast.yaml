# @package _global_
# The default model on smaller frames, which predicts several times faster. The cheaper steps pay for more of them.
image_side: 112
trainer:
  steps_scale: 160
