# Masked boundary modeling on ViT-L/16, with the pretraining values of the paper's section 4.3.
# They are for a total batch of 3072. What the paper leaves open stays at DINOv2's default.
plugins: [dinov2_boundary]
dino:
  head_unit_prototypes: false
ibot:
  separate_head: true
  head_unit_prototypes: false
student:
  arch: vit_large
  num_register_tokens: 4
teacher:
  momentum_teacher: 0.994
  warmup_teacher_temp_epochs: 24  # 30,000 steps
optim:
  epochs: 240  # 300,000 steps
  weight_decay_end: 0.2
crops:
  global_crops_size: 256
  local_crops_size: 112
