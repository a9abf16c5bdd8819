# OpenVINO on a CPU with 8-bit convolutions.
_target_: posefeed.runtimes.loading.Int8
bfloat16: false # for the other layers, on a CPU that has it
