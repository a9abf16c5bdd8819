seed: 0
run_id: 2026-12-27_00-04-48_c35a4c
run_dir: run
resume: true
init_from: null
precompile: false
image_size:
- 64
- 96
image_side: 256
dataset:
  drop_unpaired: false
  individuals: null
  classes: null
  keypoints: null
  crop: auto
  bbox: null
  jitter: 0.1
  context: auto
  flip_pairs: null
  split: frame
  val_fraction: 0.1
  fold: null
  folds: 5
  split_seed: 0
  fraction: 1.0
  repeat: 1
  _target_: posefeed.data.project.project
  root: data
  labels: null
  test_labels: null
boxes:
  size: null
  ratio: 1.5
  square: true
  minimum: 32
unlabelled:
  _target_: posefeed.data.unlabelled.UnlabelledSettings
  input: null
  sessions: null
  frames: 4
  augment:
    _target_: posefeed.pipelines.augment.Augmentation
    rotation: 15
    stretch: 0.2
    shift: 0.08
    brightness: 0.4
    patches: 8
priors:
  _target_: posefeed.models.priors.PriorSettings
  max_jump: null
  pose_variance: 0.99
  mirrored_views: null
loader:
  _target_: posefeed.data.loader.LoaderSettings
  batch_size: 4
  shuffle: true
  drop_last: true
  num_workers: 0
  pin_memory: false
  prefetch: 2
cache:
  _target_: posefeed.data.frames.FrameCache
  kind: gds
  dir: null
  max_gb: null
  reader: auto
pipeline:
  name: auto
augment:
  _target_: posefeed.pipelines.augment.Augmentation
  rotation: 25
  scale: 0
  stretch: 0.15
  shift: 0.075
  flip: 0
  brightness: 0
  contrast: 0.25
  blur: 1.5
  patches: 6
  noise: 6
  shot_noise: 0
model:
  _target_: posefeed.models.heatmap.HeatmapModel
  backbone: test_resnet
  pretrained: false
  max_stride: 4
  frozen_stride: 4
  channels: 4
  dilated_channels: 0
  recurrent_channels: 0
  view_votes: 0
losses:
  heatmap:
    weight: 1.0
    ramp:
    - 0.0
    - 0.0
    _target_: posefeed.models.losses.HeatmapLoss
    sigma: 0.75
optimizer:
  _target_: torch.optim.AdamW
  lr: 0.05
  weight_decay: 0.01
  betas:
  - 0.9
  - 0.99
  fused: true
scheduler:
  _target_: posefeed.training.schedules.one_cycle
  warmup: 0.1
callbacks:
  progress:
    _target_: posefeed.training.callbacks.Progress
trainer:
  _target_: posefeed.training.settings.TrainerSettings
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: auto
  max_steps: 60
  steps_scale: 80
  max_minutes: null
  val_check_interval: 20
  checkpoint_minutes: 5
  lightning: {}
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  name: logs
