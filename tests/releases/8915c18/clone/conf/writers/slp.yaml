# <video>.slp, to proofread in SLEAP. It needs the extra `sleap`.
slp:
  _target_: posefeed.writers.slp.SlpWriter
