defaults:
  - quiet_hydra
  - _self_
  - pipeline: auto
  - runtime: auto
  - dataset: null

checkpoint: null # a run folder, or several for an ensemble, ...
predictions: null # ... or any tool's CSV, H5 or SLEAP file, a folder of tables, or a list of those
labels: null # a label file in any format, or a list of them; or choose a dataset, whose test labels are taken if it has any
rename: null # the model's names for the labels' keypoints, as in {Nose: snout}
output_dir: outputs/evaluation # the folder for the results
overwrite: false # also replace files that posefeed did not write, or that have been edited

blank: auto # an empty label is hidden or unknown; auto is hidden for DeepLabCut and SLEAP, unknown for COCO and YOLO
identities: auto # whether the labels are true tracks, for IDF1 and switches; auto is true for named animals in close frames
min_confidence: 0.6 # above it, a point is predicted to be visible
pck_fraction: 0.05 # a point is correct within this fraction of its animal's longer side, ...
pck_pixels: null # ... or within this many source pixels
oks_sigma: 0.025 # one number, or one for each keypoint, as in {nose: 0.02, tail: 0.1}
resamples: 1000 # of the frames, for the 95% intervals; 0 gives none
seed: 0

bbox: null # for a model of crops, a folder of <video>_bbox.csv; null gets boxes as training did
device: auto

hydra:
  sweep:
    dir: ${output_dir}
