# ViT-S at 168×126 pixels, in about half an hour on one core. Values are ours.
base: vits.yaml
mdm:
  grid: [9, 12]
  widths: [128, 64, 32, 16, 8]
  neck_blocks: [2, 1, 1, 0, 0]
  head_blocks: [0, 0, 0, 0, 0]
  mask_ratio_min_max: [0.0, 0.5]
  block_probability: 0.85
  sparse_probability: 0.1
  no_depth_probability: 0.002
  validity_weight: 0.005
train:
  batch_size_per_gpu: 4
  num_workers: 0
  OFFICIAL_EPOCH_LENGTH: 100
  precision: bf16
optim:
  epochs: 36
  base_lr: 0.012
  backbone_lr_mult: 0.05
checkpointing:
  period: 500
