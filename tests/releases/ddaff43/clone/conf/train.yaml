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
  - launcher: null
  - sweeper: null
  - experiment: null

seed: 0
run_id: ${now:%Y-%m-%d_%H-%M-%S} # train.py makes one that is unique, or in a SLURM job one that survives a requeue
run_dir: outputs/${run_id}
resume: false # continue from run_dir's last checkpoint, if it has one; a run with the same run_id always does
init_from: null # a run or a model file, whose weights a new run starts from
precompile: true # after training on a CPU, compile the model so that predict.py starts at once

image_size: null # [height, width] that the model sees; null keeps the images' aspect ratio ...
image_side: 256 # ... at about this many pixels squared

# What every dataset has, beside its own keys. docs/datasets.md explains them.
dataset:
  drop_unpaired: false
  individuals: null
  classes: null
  keypoints: null
  crop: auto # auto, none, boxes or keypoints
  bbox: null # a folder of <video>_bbox.csv; null is the project's bboxes/
  jitter: 0.1 # how far a training crop may move and scale, as a fraction of its size
  context: auto # where a context model's neighbouring frames come from: auto, images, video or repeat
  flip_pairs: null
  split: frame # frame or session
  val_fraction: 0.1
  fold: null
  folds: 5
  split_seed: 0
  fraction: 1.0
  repeat: 1

# The boxes of dataset.crop=keypoints.
boxes:
  size: null # a fixed [height, width]; null makes boxes ...
  ratio: 1.5 # ... of this many times the points' extent, ...
  square: true # ... the longer way, or if false each way, ...
  minimum: 32 # ... and at least this large

# The windows of losses=semi_supervised.
unlabelled:
  _target_: posefeed.data.unlabelled.UnlabelledSettings
  input: null # videos or folders; null is the project's videos/
  sessions: null # or a table of each session's videos
  frames: 4 # predicted in each window and view
  augment: # one draw per window and view; the keys are those of conf/augment/none.yaml
    _target_: posefeed.pipelines.augment.Augmentation
    rotation: 15
    stretch: 0.2
    shift: 0.08
    brightness: 0.4
    patches: 8

# What those losses, and the diagnostics of predict.py, allow.
priors:
  _target_: posefeed.models.priors.PriorSettings
  max_jump: null # source pixels between frames; null is 7% of the animal's extent
  pose_variance: 0.99
  mirrored_views: null # endings of keypoint names, such as [top, bot]; null guesses them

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
