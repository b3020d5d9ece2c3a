"""Shi-Tomasi corners, the anchors of the chords."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shared_ops.gradients import diagonal_differences

_WINDOW = 3  # pixels that the structure tensor averages over, each way
_SPACING = 5  # the side of the square in which a corner is the strongest
_MIN_RESPONSE = 1e-5  # a gradient of about one grey level a pixel


def shi_tomasi(grey: Tensor, capacity: int = 512, quality: float = 0.001) -> tuple[Tensor, Tensor]:
    """The strongest corners of images (B, H, W) in [0, 1], without waiting for the device.

    A corner is a local maximum of the structure tensor's smaller eigenvalue that reaches `quality` times
    the image's largest.

    Returns:
        corners: (B, C, 2) as (x, y) in pixels, with pixel centres on integers; C is `capacity` at most.
        counts: (B,) how many of the leading ones are real.
    """
    falling, rising = diagonal_differences(grey)
    # The eigenvalues do not depend on the axes, so the two diagonals serve.
    moments = torch.stack([falling * falling, rising * rising, falling * rising], 1)
    first, second, mixed = F.avg_pool2d(moments, _WINDOW, 1, _WINDOW // 2).unbind(1)
    response = (first + second) / 4 - torch.hypot((first - second) / 4, mixed / 2)
    peaks = response == F.max_pool2d(response[:, None], _SPACING, 1, _SPACING // 2)[:, 0]
    strength, place = (response * peaks).flatten(1).topk(min(capacity, response.shape[1] * response.shape[2]))
    counts = (strength > (quality * strength[:, :1]).clamp(min=_MIN_RESPONSE)).sum(1)
    columns = response.shape[2]
    return torch.stack([place % columns, place // columns], -1) + 0.5, counts
