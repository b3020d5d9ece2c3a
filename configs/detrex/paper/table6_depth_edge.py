"""Table 6: the natural image, depth and edges, which are the base recipe's views."""

from ..vclr_dino_r50_voc import dataloader, lr_multiplier, model, optimizer, train
