# Adapt a whole model to your own captures, with or without ground truth. Values are ours.
base: vitl.yaml
mdm:
  pretrained: robbyant/lingbot-depth-pretrain-vitl-14-v0.5
  block_probability: 0.3
train:
  batch_size_per_gpu: 4
  fsdp: false
  activation_checkpointing: true
student:
  pretrained_weights: ""
optim:
  epochs: 3
  warmup_epochs: 0.2
  base_lr: 3.2e-04  # 2e-5 at this batch
checkpointing:
  period: 500
