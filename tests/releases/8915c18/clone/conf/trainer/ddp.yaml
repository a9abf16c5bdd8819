defaults:
  - auto
  - _self_

devices: auto # ranks to start on this machine; auto is one for each GPU
num_nodes: auto # under srun or torchrun, the processes that those have started are the ranks
