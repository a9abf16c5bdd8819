defaults:
  - quiet_hydra
  - _self_
  - tracker: motion

input: ??? # SLEAP files, CSV or H5 files in DeepLabCut's layout, or folders of them; their identities are ignored
output_dir: outputs/tracks # the folder for the results
overwrite: false # track again what is already done, and replace files that posefeed did not write

animals: null # exactly this many tracks, joined across any gap; null is as many as are in sight together
corrections: null # a CSV of frame,animal,other for one video: from that frame on, those tracks trade animals
reference: null # the tracks of another video of these animals, whose names they get by their looks
video: null # the video of the poses, for the animals' looks; null takes the one that their file names

hydra:
  sweep:
    dir: ${output_dir}
