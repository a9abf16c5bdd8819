# OpenVINO on a CPU, in float32.
_target_: posefeed.runtimes.loading.OpenVino
