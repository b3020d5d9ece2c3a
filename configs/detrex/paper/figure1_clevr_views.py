"""Figure 1 and appendix A.2: plain DINO on CLEVR's red metal objects, with depth and stylised views.

It wants COCO files whose classes are colour and material, and a total batch of 8.
"""

import os

from .baseline_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

clevr = os.environ.get("CLEVR_ROOT", "data/clevr")
model.transformer.queries = 900
dataloader.train.dataset.update(
    annotations=f"{clevr}/train.json",
    images=f"{clevr}/train",
    known=["red metal"],
    views=[f"{clevr}/depth", f"{clevr}/style"],
)
dataloader.train.total_batch_size = 8
dataloader.test.dataset.update(annotations=f"{clevr}/val.json", images=f"{clevr}/val")
dataloader.evaluator.known = ["red metal"]

lr_multiplier["values"] = [1.0, 1.0]
train.max_iter = 2000
