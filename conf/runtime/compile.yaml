# torch.compile, which is meant for a GPU.
_target_: posefeed.runtimes.loading.Compile
