"""Corners, the anchors of the chords: the shipped detector's, or Shi-Tomasi's."""

import torch
from torch import Tensor
from torch.nn import functional as F

from dinov2_boundary.corner_vit import shipped_detector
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
    strength, places = _peaks(response, capacity)
    return places + 0.5, (strength > (quality * strength[:, :1]).clamp(min=_MIN_RESPONSE)).sum(1)


@torch.no_grad()
def learned_corners(grey: Tensor, capacity: int = 512, threshold: float = 0.02) -> tuple[Tensor, Tensor]:
    """The same from `CornerViT`: the local maxima of its probability that reach `threshold`.

    Each lies at the centre of mass of its 3×3 pixels.
    """
    detector = shipped_detector(grey.device)
    step = max(1, (1 << (23 if grey.is_cuda else 16)) // max(1, grey.shape[1] * grey.shape[2]))
    with torch.autocast(grey.device.type, enabled=False):
        probability = torch.cat([detector(some) for some in grey.split(step)]).sigmoid()
    strength, places = _peaks(probability, capacity)
    shifts = torch.cartesian_prod(*[torch.arange(-1, 2, device=grey.device)] * 2)
    x, y = (places[:, :, None] + shifts + 1).unbind(3)
    mass = F.pad(probability, (1, 1, 1, 1))[torch.arange(len(grey), device=grey.device)[:, None, None], y, x]
    centres = places + (mass[..., None] * shifts).sum(2) / mass.sum(2, keepdim=True).clamp(min=1e-12)
    return centres, (strength >= threshold).sum(1)


def _peaks(response: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    """The strongest local maxima of maps (B, h, w): values (B, C) and (x, y) indices (B, C, 2)."""
    peaks = response == F.max_pool2d(response[:, None], _SPACING, 1, _SPACING // 2)[:, 0]
    strength, place = (response * peaks).flatten(1).topk(min(capacity, response.shape[1] * response.shape[2]))
    return strength, torch.stack([place % response.shape[2], place // response.shape[2]], -1)
