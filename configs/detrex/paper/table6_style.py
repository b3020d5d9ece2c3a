"""Tables 6 and 9: the natural image and a stylised one."""

import os

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

prepared = os.environ.get("VCLR_PREPARED", "data/vclr")
dataloader.train.dataset.views = [f"{prepared}/style"]
