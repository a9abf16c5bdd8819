# Plain PyTorch, in mixed precision on a GPU.
_target_: posefeed.runtimes.loading.Torch
