# ViT-S for one GPU and little data: 20,000 steps that learn to correct a smooth fill. Values are ours.
base: vitl.yaml
mdm:
  anchored: true
  widths: [384, 128, 64, 32, 16]
  mask_ratio_min_max: [0.0, 0.75]
  mixed_probability: 0.25
  block_probability: 0.6
  sparse_probability: 0.15
train:
  batch_size_per_gpu: 16
  fsdp: false
student:
  pretrained_weights: facebook/dinov2-small
optim:
  epochs: 20
  warmup_epochs: 1
  base_lr: 0.004
