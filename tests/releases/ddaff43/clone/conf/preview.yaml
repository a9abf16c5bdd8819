defaults:
  - train
  - _self_

output: outputs/preview.png
batches: 3
