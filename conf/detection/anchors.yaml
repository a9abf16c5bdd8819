# @package _global_
# What model=multi_animal adds to the config.
detection:
  animals: several
  anchor: null # the keypoint at a crop's centre; null is the most central of those that are usually labelled
  crop_side: null # source pixels; null holds the labelled animals, whichever way they face
  scale: null # of the frames that the detector sees; null suits the animals' size, and how close they come
  channels: 16 # of the detector's first layer
  tile_side: 128 # it trains on tiles of this many of its own pixels, ...
  batch_size: 4 # ... and on this many of them in each step
  unique_parts: true # it also learns DeepLabCut's unique body parts

image_side: 128 # of a crop, as the model sees it
dataset:
  jitter: 0 # augment.shift moves the crops
loader:
  batch_size: 8
losses:
  anchors:
    _target_: posefeed.losses.anchors.AnchorLoss
