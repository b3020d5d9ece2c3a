"""Table 8: plain DINO with masks and Swin-T."""

from .vclr_dino_swin_t_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.update(sim_layers=0, predict_with="student", augment=None)
dataloader.train.dataset.update(proposal_file=None, views=[])
