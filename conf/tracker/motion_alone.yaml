# As `motion`, but it never goes by the animals' looks, and so reads no video.
defaults:
  - motion

_target_: posefeed.tracking.tracker.MotionTracker
