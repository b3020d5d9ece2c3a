# ViT-B/16 from scratch. The paper distils this size: see vitb16_distill.yaml.
base: vitl16_boundary.yaml
student:
  arch: vit_base
  drop_path_rate: 0.2  # ours
