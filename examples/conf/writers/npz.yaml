npz: # each writer has a key of its own, so that several can be chosen
  _target_: examples.npz_writer.NpzWriter
  min_confidence: 0.5
