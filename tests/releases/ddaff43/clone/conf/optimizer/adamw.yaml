_target_: torch.optim.AdamW
lr: 4.0e-3
weight_decay: 0.01
betas: [0.9, 0.99]
fused: true
