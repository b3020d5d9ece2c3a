# 200 steps of masked boundary modeling on a four-block ViT, for a CPU. Values are ours.
plugins: [dinov2_boundary]
boundary:
  forcing_probability: 0.5  # so short a run needs to see some of the boundaries that it predicts
  head_dim: 32
  head_hidden_dim: 256
dino:
  head_n_prototypes: 1024
  head_hidden_dim: 256
  head_bottleneck_dim: 64
ibot:
  separate_head: true
  head_n_prototypes: 1024
  head_hidden_dim: 256
  head_bottleneck_dim: 64
train:
  batch_size_per_gpu: 4
  num_workers: 0
  OFFICIAL_EPOCH_LENGTH: 20
student:
  arch: vit_tiny
  depth: 4
  num_register_tokens: 4
  drop_path_rate: 0.0
  layerscale: 0.1
teacher:
  momentum_teacher: 0.96
  teacher_temp: 0.04  # so small a model learns little from a softer teacher
optim:
  epochs: 10
  warmup_epochs: 1
  base_lr: 0.016
crops:
  global_crops_size: 256
  local_crops_size: 112
  local_crops_number: 2
checkpointing:
  period: 100
