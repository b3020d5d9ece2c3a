# Gram anchoring, to add to a recipe. Give the first stage's output folder as MODEL.WEIGHTS.
# The paper gives the length. The rest is ours: it goes on from where pretraining's schedules end.
gram:
  use_loss: true
  loss_weight: 2.0
teacher:
  momentum_teacher: 0.999
  warmup_teacher_temp_epochs: 0
optim:
  epochs: 80  # 100,000 steps
  base_lr: 3.0e-05
  warmup_epochs: 1
  freeze_last_layer_epochs: 0
  weight_decay: 0.2
crops:
  gram_teacher_crops_size: 512
