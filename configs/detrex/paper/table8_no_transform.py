"""Table 8: Swin-T, with the student on unchanged natural images."""

from .vclr_dino_swin_t_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.augment = None
dataloader.train.dataset.views = []
