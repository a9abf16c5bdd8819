defaults:
  - train
  - _self_

output: outputs/preview.png
batches: 3
overwrite: false # also replace a file that posefeed did not write
