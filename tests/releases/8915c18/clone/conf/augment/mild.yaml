defaults:
  - none
  - _self_

rotation: 10
scale: 0.12
shift: 0.05
brightness: 0.2
