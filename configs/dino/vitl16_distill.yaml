# ViT-L/16, distilled from a frozen ViT-g.
base: [vitl16_boundary.yaml, stages/distill.yaml]
