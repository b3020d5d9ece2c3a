"""Table 2: plain Deformable DETR with masks, trained on the known objects alone."""

from .vclr_deformable_r50_voc_uvo import dataloader, lr_multiplier, model, optimizer, train

model.update(sim_layers=0, predict_with="student", augment=None)
dataloader.train.dataset.update(proposal_file=None, views=[])
