defaults:
  - quiet_hydra
  - _self_
  - pipeline: auto

checkpoint: ??? # a run folder, or its model.safetensors
input: ??? # a video, a folder of videos, or a list of those
output_dir: outputs/predictions
bbox: null # a box file, or a folder of <video>_bbox.csv

overlay: false # also write <video>_overlay.mp4
min_confidence: 0.3 # of the points that the overlay draws

device: auto # auto, cpu, cuda or cuda:N
batch_size: null # null suits the device
decoder: auto # auto, native or pyav

hydra:
  sweep:
    dir: ${output_dir}
