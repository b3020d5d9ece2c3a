# ViT-g/16, third stage.
base: [vitg16_boundary.yaml, stages/highres.yaml]
