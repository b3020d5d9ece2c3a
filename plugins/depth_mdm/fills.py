"""Depth completion without learning."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from shapefirst.depth import Depth

_SWEEPS = 4  # of averaging, at each scale


def nearest_fill(depth: Depth) -> np.ndarray:
    """Metres (H, W), where each invalid pixel takes the nearest valid one's. There must be one."""
    return depth.metres[
        tuple(ndimage.distance_transform_edt(~depth.valid, return_distances=False, return_indices=True))
    ]


def smooth_fill(values: Tensor, valid: Tensor) -> Tensor:
    """`values` (B, 1, H, W), with a membrane over the holes in the boolean `valid`; 0 if all is a hole."""
    sums, weights = [values * valid], [valid.to(values.dtype)]
    while max(sums[-1].shape[2:]) > 1:
        for pyramid in (sums, weights):
            pyramid.append(F.avg_pool2d(pyramid[-1], 2, ceil_mode=True))
    filled = torch.zeros_like(sums[-1])
    for total, weight in zip(reversed(sums), reversed(weights), strict=True):
        known, unknown = total / weight.clamp(min=1e-12), weight == 0
        filled = F.interpolate(filled, total.shape[2:], mode="bilinear").where(unknown, known)
        for _ in range(_SWEEPS):
            padded = F.pad(filled, (1, 1, 1, 1), mode="replicate")
            around = (
                padded[..., :-2, 1:-1]
                + padded[..., 2:, 1:-1]
                + padded[..., 1:-1, :-2]
                + padded[..., 1:-1, 2:]
            )
            filled = ((around + filled) / 5).where(unknown, known)
    return filled
