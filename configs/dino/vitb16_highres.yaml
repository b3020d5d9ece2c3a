# The distilled ViT-B/16 at 512 pixels, under the same frozen teacher.
base: [vitb16_distill.yaml, stages/highres.yaml]
