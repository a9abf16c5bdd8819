defaults:
  - quiet_hydra
  - _self_
  - format: deeplabcut
  - runtime: auto

input: ??? # a video, a folder, a glob, or a list of those
project: ??? # the folder to start, or to add frames to
count: 20 # moments to add; each has a frame from every camera
candidates: 600 # moments that are looked at, spread evenly over the videos
views: null # the cameras, as in [top,side]; null takes those of the project, the model or a calibration

# These start a project. With a checkpoint, the model's own are the defaults.
keypoints: null # as in [nose,tail]
skeleton: [] # pairs that are joined by a line, as in [[nose,tail]]
animals: null # how many there are in a frame, ...
individuals: null # ... or their names

checkpoint: null # a run, which chooses the frames that it is least sure of, and fills in its points
min_confidence: 0.05 # a point with less is left for the person to place
device: auto
