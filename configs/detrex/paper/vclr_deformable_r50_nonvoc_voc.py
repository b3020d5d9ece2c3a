"""Table 12: trained on COCO's 60 other classes, tested on VOC's."""

from .vclr_deformable_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

dataloader.train.dataset.known = dataloader.evaluator.known = "nonvoc"
