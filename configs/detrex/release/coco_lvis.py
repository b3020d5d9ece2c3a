"""The authors' COCO model, tested on their LVIS file."""

import os

from .voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

datasets = os.environ.get("VCLR_DATASETS", "datasets")
annotations = f"{datasets}/openworld_lvis_noncoco_val_correct.json"
dataloader.train.dataset.annotations = f"{datasets}/vCLR_coco_train2017_top5.json"
dataloader.test.dataset.update(annotations=annotations, images=f"{datasets}/lvis_val")
