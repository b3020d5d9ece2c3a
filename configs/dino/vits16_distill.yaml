# ViT-S/16, distilled from a frozen ViT-g.
base: [vits16_boundary.yaml, stages/distill.yaml]
