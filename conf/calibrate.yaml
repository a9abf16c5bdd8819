defaults:
  - quiet_hydra
  - _self_

board: ??? # a TOML file that describes the board; see docs/calibrating.md
input: null # one synchronised video for each camera: a folder, a glob or a list
output: calibration.toml
overwrite: false # replace a file that is there
draw: null # a .pdf or .png file to draw the board to, for printing

frames: 200 # the most that are searched in each video, evenly spaced
floor: null # a frame in which the board lies on the floor, or videos of that; it then gives the origin and the axes
lens: auto # pinhole or fisheye; auto takes for each camera what does better in poses that are left out
distortions: null # how many terms of distortion are fitted; null chooses that in the same way
max_error: 1.0 # pixels; above it, the cameras' delays are fitted too, and above three times it the fit is refused
