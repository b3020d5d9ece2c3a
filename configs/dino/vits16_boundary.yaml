# ViT-S/16 from scratch. The paper distils this size: see vits16_distill.yaml.
base: vitl16_boundary.yaml
student:
  arch: vit_small
  drop_path_rate: 0.1  # ours
