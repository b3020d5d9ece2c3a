# The paper's ViT-g/16, first stage: 64 GPUs with 48 images each.
base: vitl16_boundary.yaml
train:
  batch_size_per_gpu: 48
  fsdp: true
  activation_checkpointing: true
  compile: true
student:
  arch: vit_giant2
  ffn_layer: swiglu
  qkv_bias: false
  drop_path_rate: 0.4  # DINOv2's for ViT-g
optim:
  base_lr: 2.0e-04  # DINOv2's for ViT-g, as is the next
  layerwise_decay: 1.0
