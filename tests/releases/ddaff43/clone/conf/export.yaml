defaults:
  - quiet_hydra
  - _self_

checkpoint: ??? # a run folder, or its model.safetensors
output: null # null is model.onnx beside the model
