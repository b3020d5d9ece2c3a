# DINO + iBOT on a three-block ViT, in minutes on one core. Values are ours.
dino:
  head_n_prototypes: 1024
  head_hidden_dim: 256
  head_bottleneck_dim: 64
train:
  batch_size_per_gpu: 8
  num_workers: 0
  OFFICIAL_EPOCH_LENGTH: 20
  centering: sinkhorn_knopp
  precision: bf16
student:
  arch: vit_tiny
  depth: 3
  drop_path_rate: 0.0
  layerscale: 0.1
teacher:
  momentum_teacher: 0.95
  final_momentum_teacher: 0.99
  teacher_temp: 0.04
optim:
  epochs: 35
  warmup_epochs: 3
  base_lr: 0.012
  freeze_last_layer_epochs: 0
  layerwise_decay: 1.0
  patch_embed_lr_mult: 1.0
  weight_decay_end: 0.04
crops:
  global_crops_size: 112
  local_crops_size: 48
  local_crops_number: 2
