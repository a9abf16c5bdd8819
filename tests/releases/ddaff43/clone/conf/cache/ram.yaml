# In memory, for one run.
_target_: posefeed.data.frames.FrameCache
kind: ram
