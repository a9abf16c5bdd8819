defaults:
  - quiet_hydra
  - _self_

input: null # <session>_<view> files of tracks, or folders of them
sessions: null # or a table of each session's files
calibration: ??? # a file, or a folder of <session>.toml
output_dir: outputs/predictions
overwrite: false # also replace files that posefeed did not write, or that have been edited
views: null # the cameras to use; null is all of the calibration's

triangulation:
  min_confidence: 0.1 # of the 2D points that are used
  max_error: 15 # pixels from its reprojection, beyond which a view is dropped, or a point of two views left blank

draw: false # also write <session>_3d.mp4
frames_per_second: 30 # of that video

hydra:
  sweep:
    dir: ${output_dir}
