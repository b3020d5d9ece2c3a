"""Table 7: the model of table 1, tested on stylised views of the validation images."""

import os

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

prepared = os.environ.get("VCLR_PREPARED", "data/vclr")
dataloader.test.dataset.instead = f"{prepared}/val_style"
