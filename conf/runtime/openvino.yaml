# OpenVINO on a CPU.
_target_: posefeed.runtimes.loading.OpenVino
bfloat16: false # in place of float32, on a CPU that has it
