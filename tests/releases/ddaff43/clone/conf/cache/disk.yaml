# On disk; always read through host memory.
_target_: posefeed.data.frames.FrameCache
kind: disk
dir: null
max_gb: null
