# Also learn from the project's videos. Each weight rises from 0 between the two fractions of the steps in its ramp.
defaults:
  - supervised
  - _self_

self_training:
  _target_: posefeed.models.consistency.SelfTrainingLoss
  weight: 0.2
  ramp: [0.3, 0.6]
  min_confidence: 0.6
temporal:
  _target_: posefeed.models.consistency.TemporalLoss
  weight: 0.02
  ramp: [0.3, 0.6]
  min_confidence: 0.1
pose_pca:
  _target_: posefeed.models.consistency.PosePcaLoss
  weight: 0.02
  ramp: [0.3, 0.6]
multiview_pca:
  _target_: posefeed.models.consistency.MultiviewPcaLoss
  weight: 0.02
  ramp: [0.3, 0.6]
