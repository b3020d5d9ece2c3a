# 200 steps of a two-block ViT from scratch, for a CPU. Values are ours.
base: vits_cpu.yaml
mdm:
  grid: [8, 8]
train:
  precision: auto
student:
  pretrained_weights: ""
  arch: vit_tiny
  depth: 2
  layerscale: 0.1
optim:
  epochs: 2
  warmup_epochs: 0.2
  backbone_lr_mult: 0.5
