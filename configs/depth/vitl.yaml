# Masked depth modeling on ViT-L, with the values that LingBot-Depth reports: 250,000 steps of 1024 frames.
# student.pretrained_weights alone chooses the encoder, as in the paper's table 6. The cosine schedule is ours.
plugins: [depth_mdm]
MODEL:
  META_ARCHITECTURE: DepthMetaArch
train:
  batch_size_per_gpu: 8
  OFFICIAL_EPOCH_LENGTH: 1000
  fsdp: true
student:
  pretrained_weights: robbyant/lingbot-vision-vit-large
  drop_path_rate: 0.0
optim:
  epochs: 250
  warmup_epochs: 2
  base_lr: 1.0e-04
  backbone_lr_mult: 0.1
  layerwise_decay: 1.0
  patch_embed_lr_mult: 1.0
  weight_decay: 0.05
  weight_decay_end: 0.05
  clip_grad: 1.0
