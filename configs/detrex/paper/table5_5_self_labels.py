"""Table 5, row 5: no proposals, but the baseline's own labels on the images without a known object.

Make them with `vclr propose IMAGES --weights BASELINE --out $VCLR_PREPARED/self_labels.json`.
"""

import os

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

prepared = os.environ.get("VCLR_PREPARED", "data/vclr")
dataloader.train.dataset.update(proposal_file=f"{prepared}/self_labels.json", unlabelled_only=True)
