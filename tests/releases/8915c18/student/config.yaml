seed: 0
run_id: 2027-01-01_05-23-30_cff938
run_dir: student
resume: true
init_from: null
freeze_after_init: true
calibrate_confidence: true
precompile: false
prefer_int8: true
report: true
image_size:
- 32
- 32
image_side: 32
dataset:
  drop_unpaired: false
  blank: auto
  individuals: null
  classes: null
  keypoints: null
  crop: auto
  bbox: null
  jitter: 0.1
  context: auto
  flip_pairs: null
  split: frame
  split_method: name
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
  unique_parts: false
boxes:
  size: null
  ratio: 1.5
  square: true
  minimum: 32
detection: null
teacher:
- teacher.safetensors
distillation:
  labeller:
    _target_: posefeed.distillation.labeller.Labeller
    frames: 10000
    passes: 4
    count: 8
    min_confidence: 0
    max_spread: 1000
    hidden_below: 0.05
    near: 5
  real_share: 0.33
  own_teacher:
    model:
      _target_: posefeed.models.heatmap.HeatmapModel
      backbone: test_resnet
      pretrained: false
      max_stride: 16
      frozen_stride: 4
      channels: 48
      dilated_channels: 96
      recurrent_channels: 0
      view_votes: 0
    augment:
      _target_: posefeed.pipelines.augment.Augmentation
      rotation: 10
      scale: 0.12
      stretch: 0
      shift: 0.05
      flip: 0
      brightness: 0.2
      contrast: 0
      blur: 0
      patches: 0
      noise: 0
      shot_noise: 0
    losses:
      heatmap:
        _target_: posefeed.losses.labelled.HeatmapLoss
        weight: 1.0
        sigma: 0.75
    image_size: null
    image_side: 256
    loader:
      batch_size: 4
    trainer:
      max_steps: null
      steps_scale: 80
unlabelled:
  _target_: posefeed.data.unlabelled.UnlabelledSettings
  input: clip.mp4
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
  batch_size: 8
  shuffle: true
  drop_last: true
  num_workers: 0
  pin_memory: false
  prefetch: 2
cache:
  _target_: posefeed.data.caches.GdsCache
  dir: null
  max_gb: null
  reader: auto
pipeline:
  _target_: posefeed.pipelines.graphs.AutoPipeline
augment:
  _target_: posefeed.pipelines.augment.Augmentation
  rotation: 12
  scale: 0.15
  stretch: 0.08
  shift: 0.08
  flip: 0
  brightness: 0.3
  contrast: 0.3
  blur: 0
  patches: 3
  noise: 0
  shot_noise: 0
model:
  _target_: posefeed.models.heatmap.HeatmapModel
  backbone: test_resnet
  pretrained: false
  max_stride: 4
  frozen_stride: 0
  channels: 4
  dilated_channels: 0
  recurrent_channels: 0
  view_votes: 0
  blocks: null
  width: 1
losses:
  heatmap:
    weight: 1.0
    ramp:
    - 0.0
    - 0.0
    _target_: posefeed.losses.labelled.HeatmapLoss
    sigma: 0.5
  coordinates:
    weight: 0.3
    ramp:
    - 0.0
    - 0.0
    _target_: posefeed.losses.labelled.CoordinateLoss
optimizer:
  _target_: torch.optim.AdamW
  lr: 0.004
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
  keep: last
  checkpoint_minutes: 5
  accumulate_grad_batches: 1
  overfit_batches: 0
  lightning: {}
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  name: logs
