# @package _global_
# A detector finds each animal, and the model then poses a crop around it. See docs/plan.md and docs/animals.md.
detection:
  animals: auto # none looks at whole frames; one gives one pose for each frame; several finds and tracks them all
  anchor: null # the keypoint at a crop's centre; null is the middle of one animal, or the most central keypoint of several
  crop_side: null # source pixels; null holds the labelled animals, whichever way they face
  scale: null # of the frames that the detector sees; null suits the animals' size, and how close they come
  channels: 16 # of the detector's first layer
  tile_side: 128 # it trains on tiles of this many of its own pixels, ...
  batch_size: 4 # ... and on this many of them in each step
  unique_parts: true # with several animals, it also learns DeepLabCut's unique body parts

losses:
  anchors:
    _target_: posefeed.losses.anchors.AnchorLoss
