"""Table 5, row 3: proposals and views, but no L_sim."""

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.sim_layers = 0
