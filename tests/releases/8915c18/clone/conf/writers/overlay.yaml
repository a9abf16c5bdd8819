# <video>_overlay.mp4, with the points drawn on; and <session>_3d.mp4 where there is a calibration.
overlay:
  _target_: posefeed.writers.overlay.OverlayWriter
  min_confidence: ${min_confidence}
