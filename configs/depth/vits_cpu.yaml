# ViT-S at 224×168 pixels, in under an hour on one core. Values are ours.
base: vits.yaml
mdm:
  grid: [12, 16]
  widths: [128, 64, 32, 16, 8]
  neck_blocks: [0, 1, 1, 1, 0]
  head_blocks: [0, 0, 0, 0, 0]
  mask_ratio_min_max: [0.0, 0.5]
  no_depth_probability: 0.01
train:
  batch_size_per_gpu: 4
  num_workers: 0
  OFFICIAL_EPOCH_LENGTH: 100
  precision: bf16
optim:
  epochs: 20
  base_lr: 0.016
  backbone_lr_mult: 0.05
checkpointing:
  period: 500
