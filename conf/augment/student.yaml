# The plan decides the turns and the mirrors.
defaults:
  - strong
  - _self_

any_angle: null
flip: null
