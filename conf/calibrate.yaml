defaults:
  - quiet_hydra
  - _self_

board: ??? # a TOML file that describes the board; see docs/calibrating.md
input: null # one synchronised video for each camera: a folder, a glob or a list
output: calibration.toml
overwrite: false # replace a file that is there
draw: null # a .pdf or .png file to draw the board to, for printing

frames: 200 # the most that are searched in each video, evenly spaced
distortions: null # how many of k1, k2, p1, p2 and k3 are fitted; null is 2, or 5 if that fits far better
max_error: 1.0 # pixels; above it, the cameras' delays are fitted too, and above three times it the fit is refused
