"""Gram anchoring: the student's patches must resemble each other as an earlier teacher's do."""

import torch
from torch import Tensor
from torch.nn import functional as F


def gram_loss(patches: Tensor, anchor: Tensor) -> Tensor:
    """The mean squared difference between two networks' cosines, over all pairs of patches in each crop.

    `patches` (B, N, D) are the student's on square crops. `anchor` (B, M, E) are the Gram teacher's on the
    same crops, perhaps at a higher resolution; their grid is resized to N.
    """
    with torch.autocast(patches.device.type, enabled=False):
        anchor, side = anchor.detach().float(), round(patches.shape[1] ** 0.5)
        if anchor.shape[1] != patches.shape[1]:
            grid = anchor.mT.unflatten(2, (round(anchor.shape[1] ** 0.5), -1))
            anchor = F.interpolate(grid, (side, side), mode="bicubic").flatten(2).mT
        ours, theirs = F.normalize(patches.float(), dim=2), F.normalize(anchor, dim=2)
        return F.mse_loss(ours @ ours.mT, theirs @ theirs.mT)
