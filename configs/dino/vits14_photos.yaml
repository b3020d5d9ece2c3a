# For one GPU and a folder of photos: 10,000 steps that start from DINOv2's ViT-S/14. Values are ours.
plugins: [dinov2_boundary]
boundary:
  forcing_probability: 0.5  # so short a run needs to see some of the boundaries that it predicts
  head_dim: 64
dino:
  head_n_prototypes: 16384
ibot:
  separate_head: true
  head_n_prototypes: 16384
train:
  centering: sinkhorn_knopp
  OFFICIAL_EPOCH_LENGTH: 500
student:
  pretrained_weights: facebook/dinov2-small
  drop_path_rate: 0.1
teacher:
  warmup_teacher_temp_epochs: 2
optim:
  epochs: 20
  warmup_epochs: 2
  base_lr: 0.001
  layerwise_decay: 0.7
  weight_decay_end: 0.04
crops:
  local_crops_size: 98
checkpointing:
  period: 1000
