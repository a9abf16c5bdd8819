defaults:
  - quiet_hydra
  - writers: [csv, h5, slp, nwb, overlay]
  - _self_

input: ??? # a CSV, H5 or SLEAP file of tracks, a <session>_3d.csv, a folder of those, or a list
to: ??? # slp, nwb, h5, csv or overlay, or a list of those
output_dir: outputs/converted # the folder for the results
overwrite: false # replace files that posefeed did not write, or that have been changed

video: null # for files that do not name their video: that video, or a folder of videos with their names
frames_per_second: null # the camera's true rate, in place of the video's own times
min_confidence: 0.3 # of the points that an overlay draws

writers:
  csv:
    _target_: posefeed.writers.csv.CsvWriter
