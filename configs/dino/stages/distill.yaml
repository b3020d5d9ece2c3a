# Distillation, to add to a recipe. Give the teacher's output folder as distillation.checkpoint_path.
distillation:
  enabled: true
train:
  batch_size_per_gpu: 48
  fsdp: true
  compile: true
student:
  drop_path_rate: 0.0  # as DINOv2 distils
teacher:
  warmup_teacher_temp_epochs: 0
