# Adaptation to 512 pixels, to add to a recipe. Give the stage before as MODEL.WEIGHTS.
# The paper gives the length and the size, and asks for a lower rate and a higher momentum.
boundary:  # four times the pixels
  max_corners: 1024
  max_candidates: 16384
  max_segments: 2048
train:
  activation_checkpointing: true
teacher:
  momentum_teacher: 0.9995
  warmup_teacher_temp_epochs: 0
optim:
  epochs: 80  # 100,000 steps
  base_lr: 1.5e-05
  warmup_epochs: 1
  freeze_last_layer_epochs: 0
  weight_decay: 0.2
crops:
  global_crops_size: 512
  local_crops_size: 224
