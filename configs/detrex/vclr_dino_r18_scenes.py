"""Rendered 128-pixel scenes in which only red metal objects are labelled. Values are ours."""

import os

from .vclr_dino_r18_small import dataloader, lr_multiplier, model, optimizer, train

scenes = os.environ.get("SCENES_ROOT", "outputs/figure1/scenes")

# The objects are small, so the levels start at stride 4.
model.backbone.stages, model.neck.channels = [1, 2, 3], [64, 128, 256]
model.transformer.update(queries=30, dim=96, hidden=384, heads=4, levels=3)
model.neck.groups = 8
model.update(denoising_queries=20, test_size=[128, 128])
model.criterion.points.count = 1024

dataloader.train.dataset.update(
    annotations=f"{scenes}/train.json",
    images=f"{scenes}/train",
    known=["red metal"],
    proposal_file=f"{scenes}/proposals.json",
    views=[f"{scenes}/depth", f"{scenes}/style"],
)
dataloader.test.dataset.update(annotations=f"{scenes}/val.json", images=f"{scenes}/val")
dataloader.evaluator.known = ["red metal"]

train.update(output_dir="output/vclr_scenes", max_iter=1000, log_period=50)
