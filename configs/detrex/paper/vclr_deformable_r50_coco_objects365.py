"""Table 4: v-CLR on two-stage Deformable DETR."""

from .vclr_dino_r50_coco_objects365 import dataloader, lr_multiplier, model, optimizer, train

model.transformer.variant, model.denoising_queries = "deformable", 0
