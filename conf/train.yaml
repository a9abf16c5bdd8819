defaults:
  - quiet_hydra
  - _self_
  - dataset: demo
  - cache: gds
  - pipeline: auto
  - augment: mild
  - model: heatmap
  - losses: supervised
  - optimizer: adamw
  - scheduler: one_cycle
  - callbacks: default
  - trainer: auto
  - logger: csv
  - experiment: null

seed: 0
run_dir: outputs/${now:%Y-%m-%d_%H-%M-%S}
resume: false # continue from run_dir's last checkpoint, if it has one

image_size: null # [height, width] that the model sees; null keeps the images' aspect ratio ...
image_side: 256 # ... at about this many pixels squared

# What every dataset has, beside its own keys. docs/datasets.md explains them.
dataset:
  drop_unpaired: false
  individuals: null
  classes: null
  keypoints: null
  crop: auto # auto, none, boxes or keypoints
  flip_pairs: null
  split: frame # frame or session
  val_fraction: 0.1
  fold: null
  folds: 5
  split_seed: 0
  fraction: 1.0
  repeat: 1

loader:
  _target_: posefeed.data.loader.LoaderSettings
  batch_size: 4
  shuffle: true
  drop_last: true
  num_workers: 0
  pin_memory: false
  prefetch: 2

hydra:
  sweep:
    dir: ${run_dir}
