"""The authors' COCO model, tested on their Objects365 file."""

import os

from .coco_lvis import dataloader, lr_multiplier, model, optimizer, train

datasets = os.environ.get("VCLR_DATASETS", "datasets")
annotations = f"{datasets}/openworld_objects365_noncoco_val.json"
dataloader.test.dataset.update(annotations=annotations, images=f"{datasets}/object365_val")
