# For a camera above the animal, which may face any way.
defaults:
  - dlc
  - _self_

rotation: 180 # each turned picture is shrunk to stay in view, unless keep_in_view is false
flip: 0.5
