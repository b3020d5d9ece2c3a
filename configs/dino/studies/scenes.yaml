# Does the loop close from scratch, on rendered scenes of 128 pixels?
base: boundary.yaml
train:
  batch_size_per_gpu: 4
optim:
  epochs: 60
  base_lr: 0.024
crops:
  global_crops_scale: [0.6, 1.0]
  local_crops_number: 0
