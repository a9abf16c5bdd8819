defaults:
  - none
  - _self_

rotation: 25
stretch: 0.15
shift: 0.075
contrast: 0.25
blur: 1.5
patches: 6
noise: 6
