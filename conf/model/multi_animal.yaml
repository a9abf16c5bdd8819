# Finds and tracks several animals, even if no labelled frame has more than one.
defaults:
  - heatmap
  - override /detection@_global_.detection: several
