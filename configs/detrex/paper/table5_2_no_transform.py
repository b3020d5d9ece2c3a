"""Table 5, row 2: proposals alone, on unchanged natural images."""

from .table5_3_no_sim import dataloader, lr_multiplier, model, optimizer, train

model.augment = None
dataloader.train.dataset.views = []
