_target_: examples.bfloat16_runtime.Bfloat16
batch_size: 8
