defaults:
  - quiet_hydra
  - _self_
  - postprocess: smooth

input: null # any tool's CSV or H5 files in DeepLabCut's layout, 3D files, or folders of them
sessions: null # or a table of each session's files
output_dir: outputs/predictions # the results go to its smoothed/
overwrite: false # smooth again what is already done, and replace files that posefeed did not write

views: null # cameras whose <session>_<view> files are smoothed together; null smooths each file by itself
ensemble: false # the files are several models' predictions of one video or session, and give one result
limbs: null # for 3D files, the rigid segments, as in [[a,b],[b,c]]; null takes those that are steady

hydra:
  sweep:
    dir: ${output_dir}
