# The proof of concept of the paper's section 3.6: DINO + iBOT on ViT-L/16 and ImageNet-1K.
# The paper gives no schedule, so this is DINOv2's short one, for a total batch of 2048.
ibot:
  separate_head: true
student:
  arch: vit_large
  num_register_tokens: 4
  positions: learned
crops:
  global_crops_size: 256
  local_crops_size: 112
