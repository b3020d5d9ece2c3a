"""Table 1: v-CLR on two-stage Deformable DETR."""

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.transformer.variant, model.denoising_queries = "deformable", 0
