# For crops that are centred on an animal, which may face any way.
defaults:
  - none
  - _self_

rotation: 180
keep_in_view: false # the crop has room for the animal at any angle
scale: 0.1
shift: 0.03 # a detector misses the centre by less than this
brightness: 0.2
contrast: 0.2
