defaults:
  - quiet_hydra
  - _self_

checkpoint: ??? # a run folder, or its model.safetensors
output: null # null is model.onnx beside the model
overwrite: false # also replace a file that posefeed did not write
