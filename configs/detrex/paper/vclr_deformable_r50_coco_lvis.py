"""Table 3: v-CLR on two-stage Deformable DETR."""

from .vclr_dino_r50_coco_lvis import dataloader, lr_multiplier, model, optimizer, train

model.transformer.variant, model.denoising_queries = "deformable", 0
