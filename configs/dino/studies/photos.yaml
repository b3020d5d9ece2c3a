# Does the loop close on photos, from the first two blocks of DINOv2's ViT-S/14?
base: boundary.yaml
boundary:
  head_hidden_dim: 512
train:
  batch_size_per_gpu: 4
student:
  pretrained_weights: facebook/dinov2-small
  arch: vit_small
  depth: 2
optim:
  epochs: 30
  warmup_epochs: 1
  base_lr: 0.04
  layerwise_decay: 0.3
  patch_embed_lr_mult: 0.2
crops:
  global_crops_size: 168
  local_crops_size: 56
  local_crops_number: 0
