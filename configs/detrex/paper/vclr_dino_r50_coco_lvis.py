"""Table 3: trained on all of COCO's classes, tested on LVIS's others. LVIS uses COCO's images."""

import os

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.transformer.queries = 1000
dataloader.train.dataset.known = "coco"

lvis = os.environ.get("LVIS_ROOT", "data/lvis")
annotations = f"{lvis}/lvis_v1_val.json"
dataloader.test.dataset.update(annotations=annotations, images=os.environ.get("COCO_ROOT", "data/coco"))
dataloader.evaluator.known = "coco"
