# Several animals: a light detector finds each one's anchor, and the heatmap model poses a crop around it.
defaults:
  - heatmap
  - /detection/anchors@_global_
  - override /augment@_global_.augment: crops
  - _self_

label_offset: true # learn a shift that all labels share, which turning the crops would hide
