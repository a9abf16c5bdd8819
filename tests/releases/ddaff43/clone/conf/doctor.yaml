defaults:
  - quiet_hydra
  - _self_

device: auto # auto, cpu, cuda or cuda:N
cache_dir: null # GPUDirect is tried on this folder's file system; null is the default cache.dir
video: null # one of yours, for DALI's reader to be tried on; null generates one
