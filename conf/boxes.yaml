defaults:
  - quiet_hydra
  - _self_

input: ??? # a CSV or H5 file of predictions, a folder of them, or a list of those
output_dir: outputs/boxes # the folder for the results
overwrite: false # also replace files that posefeed did not write, or that have been edited
keypoints: null # those that the box goes around; null is all

boxes:
  size: null # a fixed [height, width]; null makes boxes ...
  ratio: 1.5 # ... of this many times the points' extent, ...
  square: true # ... the longer way, or if false each way, ...
  minimum: 32 # ... and at least this large
  smoothing: 2 # frames to each side
  min_confidence: 0.1

hydra:
  sweep:
    dir: ${output_dir}
