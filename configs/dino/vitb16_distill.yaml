# ViT-B/16, distilled from a frozen ViT-g.
base: [vitb16_boundary.yaml, stages/distill.yaml]
