"""Table 5, row 4: L_sim on every pair of queries."""

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.criterion.matcher.pair_iou = 0.0
