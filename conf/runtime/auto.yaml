# OpenVINO on a CPU, in int8 for a student, and torch on a GPU. It falls back with a warning.
_target_: posefeed.runtimes.loading.Auto
