# OpenVINO on a CPU with 8-bit numbers. It needs the extra `int8`.
_target_: posefeed.runtimes.loading.Int8
