# <video>.h5, as DeepLabCut writes it. It needs the extra `h5`.
h5:
  _target_: posefeed.writers.h5.H5Writer
