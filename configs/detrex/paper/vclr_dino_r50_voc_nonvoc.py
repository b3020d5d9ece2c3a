"""Table 1: the paper's best model, with depth and stylised views."""

import os

from ..vclr_dino_r50_voc import dataloader, lr_multiplier, model, optimizer, train

prepared = os.environ.get("VCLR_PREPARED", "data/vclr")
dataloader.train.dataset.views = [f"{prepared}/depth", f"{prepared}/style"]
