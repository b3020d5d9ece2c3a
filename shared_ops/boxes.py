"""Box geometry and focal terms, shared by the matching cost and the losses that follow it."""

import torch
from torch import Tensor
from torch.nn import functional as F

EPSILON = 1e-12  # the least area that a ratio divides by


def box_overlap(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU (...) of two sets of (cx, cy, w, h) boxes (..., 4) that broadcast."""
    shared = hull = first.new_ones(())
    for axis in (0, 1):
        low, high = first[..., axis] - first[..., axis + 2] / 2, first[..., axis] + first[..., axis + 2] / 2
        start = second[..., axis] - second[..., axis + 2] / 2
        end = second[..., axis] + second[..., axis + 2] / 2
        shared = shared * (torch.minimum(high, end) - torch.maximum(low, start)).clamp(min=0)
        hull = hull * (torch.maximum(high, end) - torch.minimum(low, start))
    union = first[..., 2] * first[..., 3] + second[..., 2] * second[..., 3] - shared
    iou = shared / union.clamp(min=EPSILON)
    return iou, iou - (hull - union) / hull.clamp(min=EPSILON)


def focal_terms(logits: Tensor, alpha: float, gamma: float) -> tuple[Tensor, Tensor]:
    """The focal loss of each logit if it is an object, and if it is background."""
    probability = logits.sigmoid()
    return (
        alpha * (1 - probability) ** gamma * F.softplus(-logits),
        (1 - alpha) * probability**gamma * F.softplus(logits),
    )
