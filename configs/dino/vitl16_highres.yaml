# The distilled ViT-L/16 at 512 pixels, under the same frozen teacher.
base: [vitl16_distill.yaml, stages/highres.yaml]
