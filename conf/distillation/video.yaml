# A teacher labels the project's videos, and the model trains on those labels too. See docs/distilling.md.
defaults:
  - /model@own_teacher.model: heatmap
  - /augment@own_teacher.augment: auto
  - /losses@own_teacher.losses: supervised
  - _self_

real_share: 0.33 # people's labels are repeated until they are this share of the training frames
max_error_rise: 0.05 # a student whose error exceeds its teacher's by more than this share gives way to it; null always keeps it
labeller:
  _target_: posefeed.distillation.labeller.Labeller
  frames: 10000 # the most that the teacher looks at, in stretches that are spread over the videos
  passes: 4 # predictions of each frame, augmented differently; an ensemble's members take turns
  count: 1000 # the most poses that are kept, chosen for their variety
  min_confidence: 0.3 # a point that is less sure stays unlabelled, ...
  max_spread: 1.0 # ... as does one whose passes differ by over this many times the teacher's tolerance
  hidden_below: 0.05 # a point with less confidence is labelled as hidden
  near: 5 # frames on each side of a validation or test label that are left out

# Without teacher=RUN, one is trained first, with these keys in place of the student's. With
# several animals, it keeps the student's image_side and augment.
own_teacher:
  image_size: null
  image_side: null
  preset:
    backbone: ${oc.select:model.backbone,null}
    pretrained: ${oc.select:model.pretrained,true}
  loader:
    batch_size: null
  trainer:
    max_steps: null # the default for the labelled frames, and at most the student's
    learn_all: null
