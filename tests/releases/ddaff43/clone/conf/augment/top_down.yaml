# For a camera above the animal, which may face any way.
defaults:
  - dlc
  - _self_

rotation: 180
flip: 0.5
