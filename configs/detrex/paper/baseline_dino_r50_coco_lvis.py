"""Table 3: plain DINO with masks, trained on the known objects alone."""

from .vclr_dino_r50_coco_lvis import dataloader, lr_multiplier, model, optimizer, train

model.update(sim_layers=0, predict_with="student", augment=None)
dataloader.train.dataset.update(proposal_file=None, views=[])
