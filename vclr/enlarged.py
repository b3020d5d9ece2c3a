"""A 3×3 convolution of bilinearly enlarged levels, most of which runs before they are enlarged."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from shapefirst.layers import linear

_CHUNK = 1 << 21  # outputs that are found at once


def _enlarging(side: int, size: int, like: Tensor) -> Tensor:
    """(3, size, side): what each of three taps reads of a row of `side`, enlarged and padded with zeros."""
    shares = F.interpolate(torch.eye(side).to(like)[None], size, mode="linear", align_corners=True)[0]
    return F.pad(shares, (1, 1)).unfold(1, size, 1).permute(1, 2, 0)


def convolve_stacked(levels: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    """Convolve `levels` (B, D, hᵢ, wᵢ) as if they were enlarged to the first one's size and concatenated.

    Enlarging (with aligned corners) is linear and treats all channels alike, so each tap's product with
    `weight` (C, ΣD, 3, 3) can come first, on a quarter of the pixels or fewer. Returns (B, C, h₀, w₀).
    """
    finest, *coarse = levels
    batch, _, height, width = finest.shape
    own, *others = weight.split([level.shape[1] for level in levels], 1)
    direct = F.conv2d(finest, own, bias, padding=1)
    if not coarse:
        return direct
    pixels = [level.permute(0, 2, 3, 1).contiguous() for level in coarse]
    across = [_enlarging(level.shape[3], width, weight).permute(1, 2, 0).flatten(1) for level in coarse]
    down = torch.cat([tap for level in coarse for tap in _enlarging(level.shape[2], height, weight)], 1)
    step, parts = max(64, _CHUNK // (batch * height * width) // 64 * 64), []
    for kernels in zip(*(some.split(step) for some in others), strict=True):
        rows = [
            spread @ linear(source, taps.flatten(0, 1)).view(*source.shape[:2], spread.shape[1], -1)
            for source, spread, kernel in zip(pixels, across, kernels, strict=True)
            for taps in kernel.permute(2, 3, 0, 1)
        ]
        parts.append((down @ torch.cat(rows, 1).flatten(2)).view(batch, height, width, -1))
    return direct + torch.cat(parts, 3).permute(0, 3, 1, 2)
