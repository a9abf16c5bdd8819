defaults:
  - quiet_hydra
  - _self_
  - postprocess: none

input: null # <session>_<view> files of tracks, or folders of them
sessions: null # or a table of each session's files
calibration: ??? # a file, or a folder of <session>.toml
output_dir: outputs/predictions # the folder for the results
overwrite: false # also replace files that posefeed did not write, or that have been edited
views: null # the cameras to use; null is all of the calibration's

triangulation:
  min_confidence: null # of the 2D points that are used; null is 0.1, or an Anipose project's score_threshold
  max_error: 15 # pixels from its reprojection, beyond which a view is dropped, or a point of two views left blank
  axes: null # two axes of the arena's own, each from one keypoint to another, as in [[x,a,b],[z,c,d]]
  reference_point: null # the keypoint that becomes the origin
limbs: null # for postprocess=smooth in 3D, the rigid segments, as in [[a,b],[b,c]]; null takes those that are steady
angles: null # joint angles to write, as in {knee:[hip,knee,ankle]}

draw: false # also write <session>_3d.mp4
frames_per_second: 30 # of that video

hydra:
  sweep:
    dir: ${output_dir}
