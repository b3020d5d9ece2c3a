# The same on ViT-g.
base: vitl.yaml
mdm:
  widths: [1536, 256, 128, 64, 32]
train:
  activation_checkpointing: true
student:
  pretrained_weights: robbyant/lingbot-vision-vit-giant
