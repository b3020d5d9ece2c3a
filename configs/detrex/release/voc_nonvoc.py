"""The authors' released model and schedule, on their files in their layout.

Their training file has ground truth and proposals merged, and their test file holds novel objects alone.
"""

import os

from ..vclr_dino_r50_voc import dataloader, lr_multiplier, model, optimizer, train

datasets = os.environ.get("VCLR_DATASETS", "datasets")
annotations = f"{datasets}/openworld_instances_nonvoc_val2017_insseg.json"

model.transformer.queries, model.denoising_queries = 2000, 0
model.criterion.matcher.pair_iou = 0.0
dataloader.train.dataset.update(
    annotations=f"{datasets}/vCLR_voc_train2017_top10.json",
    images=f"{datasets}/coco/train2017",
    known="all",
    proposal_file=None,
    views=["train2017_depth_cmap", "style_coco_train2017"],
)
dataloader.test.dataset.update(annotations=annotations, images=f"{datasets}/coco/val2017")
dataloader.evaluator.update(known="none", max_dets=[1, 10, 20, 30, 50, 100, 300])

lr_multiplier.milestones = [48000, 60000]
