# ViT-g/16, second stage.
base: [vitg16_boundary.yaml, stages/gram.yaml]
