# For a student, which has many frames to learn from.
defaults:
  - none
  - _self_

rotation: 12
scale: 0.15
stretch: 0.08
shift: 0.08
brightness: 0.3
contrast: 0.3
patches: 3
