defaults:
  - quiet_hydra
  - _self_
  - dataset: demo
  - cache: gds
  - pipeline: auto
  - augment: auto
  - detection: auto
  - model: heatmap
  - losses: supervised
  - distillation: null
  - optimizer: adamw
  - scheduler: one_cycle
  - callbacks: default
  - trainer: auto
  - logger: csv
  - launcher: null
  - sweeper: null
  - experiment: null
  - debug: null

seed: 0 # decides the first weights and the order of the frames
run_id: ${now:%Y-%m-%d_%H-%M-%S} # train.py makes one that is unique, or in a SLURM job one that survives a requeue
run_dir: outputs/${run_id} # the folder for the model and its report
resume: false # continue from run_dir's last checkpoint, if it has one; a run with the same run_id always does
init_from: null # a run or a model file, whose weights a new run starts from
freeze_after_init: true # with init_from, model.frozen_stride still freezes the early layers
calibrate_confidence: true # on the validation frames, so that it is the chance that a point is right
report: true # write report.html when training ends
precompile: true # end by choosing the fastest harmless precision and compiling the model, so that predict.py starts at once
prefer_int8: null # null measures whether int8 and bfloat16 harm the model on a CPU; true is always int8, and false float32

preset: {} # an experiment's values for the heatmap model and its loss; a model of your own takes only those that it asks for

sized_for: auto # cpu, or gpu for a larger model that trains for longer; auto goes by the machine
image_size: null # [height, width] that the model sees; null follows from image_side and the images' shape
image_side: null # the side of a square with as many pixels as the model sees; null leaves it to the plan

# What every dataset has, beside its own keys. docs/datasets.md explains them.
dataset:
  rename: null # new names for keypoints, as in {Nose: snout}; also for those of init_from
  drop_unpaired: false # leave out images and labels that have no partner
  blank: auto # an empty label is hidden or unknown; auto is hidden for DeepLabCut and SLEAP, unknown for COCO and YOLO; or by keypoint, as in {tail: unknown}
  find_added_keypoints: true # take empty labels for unknown where they predate their keypoint
  empty_frames: auto # in a frame without any label the animal is absent, or still unlabelled; auto looks at the pictures
  individuals: null # keep only the animals in this list
  classes: null # keep only the classes in this list
  keypoints: null # keep only the keypoints in this list
  crop: auto # auto, none, boxes or keypoints
  bbox: null # a folder of <video>_bbox.csv; null is the project's bboxes/
  jitter: null # how far a training crop may move and scale, as a fraction of its size; null leaves it to the plan
  context: auto # where a context model's neighbouring frames come from: auto, images, video or repeat
  flip_pairs: null # keypoints that trade places in a mirrored frame; null infers them
  split: auto # validate on each whole session, stretch of time or frame; auto is the first that the labels allow
  split_method: name # name keeps each frame on its side when labels are added; shuffle draws the sides anew
  careful_split: true # keep equal images on one side, and weigh sessions by their labels; false goes by names alone
  val_fraction: null # of the frames; null is a tenth, or up to a fifth for sessions and stretches
  fold: null # or validate on this one of the folds, counted from 0
  folds: 5 # the number of parts, for fold
  split_seed: 0 # apart from seed, so that runs with different seeds are measured on the same frames
  fraction: 1.0 # of the training frames; a smaller fraction's are among a larger one's
  repeat: 1 # count each training frame this many times, in an epoch of at most 10 million and in the default steps

# The boxes of dataset.crop=keypoints.
boxes:
  size: null # a fixed [height, width]; null makes them from the points
  ratio: 1.5 # a box is this many times the points' extent
  square: true # take the longer extent for both sides
  minimum: 32 # the least side in pixels

teacher: null # for experiment=distil: a run, a list of runs, or a sweep's folder; null trains one first

# The videos of experiment=distil, and the windows of losses=semi_supervised.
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
  batch_size: null # the plan decides
  shuffle: true
  drop_last: true
  num_workers: 0
  pin_memory: false
  prefetch: 2

hydra:
  sweep:
    dir: ${run_dir}
