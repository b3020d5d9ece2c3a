"""Tables 6 and 9: no view but the natural image."""

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

dataloader.train.dataset.views = []
