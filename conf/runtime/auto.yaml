# OpenVINO on a CPU, in the fastest precision that training found harmless, and torch on a GPU. It falls back with a warning.
_target_: posefeed.runtimes.loading.Auto
