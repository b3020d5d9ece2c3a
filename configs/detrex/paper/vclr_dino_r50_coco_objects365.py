"""Table 4: the model of table 3, tested on Objects365, which has boxes only."""

import os

from .vclr_dino_r50_coco_lvis import dataloader, lr_multiplier, model, optimizer, train

objects365 = os.environ.get("OBJECTS365_ROOT", "data/objects365")
annotations = f"{objects365}/annotations/objects365_val.json"
dataloader.test.dataset.update(annotations=annotations, images=f"{objects365}/val")
