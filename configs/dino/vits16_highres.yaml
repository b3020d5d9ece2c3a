# The distilled ViT-S/16 at 512 pixels, under the same frozen teacher.
base: [vits16_distill.yaml, stages/highres.yaml]
