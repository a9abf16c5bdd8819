defaults:
  - quiet_hydra
  - _self_

input: ??? # the folder of a run, of a sweep or of predictions, or one file of predictions
output: null # null is report.html in that folder, or <name>_report.html for one file
overwrite: false # replace a file that is not a report of posefeed's

# For predictions.
video: null # for tables that do not name their video, or whose video has moved: that video, or a folder of videos
min_confidence: 0.3 # a point with less is unsure
max_jump: null # pixels between frames; null is 15% of the animal's size, or ten usual steps if that is more
calibration: null # for each camera's reprojection error; null is the file that was given to predict.py
