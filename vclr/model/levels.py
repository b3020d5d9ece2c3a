"""Feature levels as a sequence of tokens: their padding, positions and anchors."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from shapefirst.limits import SIDE, check_limit


def with_enough_tokens(
    extract: Callable[[Tensor], Sequence[Tensor]], images: Tensor, count: int
) -> tuple[Sequence[Tensor], tuple[int, int]]:
    """The levels (B, D, hᵢ, wᵢ) of `images` (B, 3, H, W), padded until they give `count` tokens each.

    Also returns the padded (H, W).
    """
    check_limit("the side of a resized image", max(images.shape[2:]), SIDE)
    images = images.contiguous(memory_format=torch.channels_last)  # in which convolutions are quickest
    levels = extract(images)
    while sum(level[0, 0].numel() for level in levels) < count:
        images = F.pad(images, (0, images.shape[3] // 2 + 1, 0, images.shape[2] // 2 + 1))
        levels = extract(images)
    return levels, (images.shape[2], images.shape[3])


def as_tokens(levels: Sequence[Tensor]) -> Tensor:
    """Levels (B, D, hᵢ, wᵢ) as tokens (B, S, D), one level after another and row by row."""
    return torch.cat([level.flatten(2).mT for level in levels], 1)


def as_levels(tokens: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `as_tokens`, for levels of the sizes of those in `like`."""
    parts = tokens.split([level[0, 0].numel() for level in like], 1)
    return [part.mT.unflatten(2, level.shape[2:]) for part, level in zip(parts, like, strict=True)]


def padding_masks(
    levels: Sequence[Tensor], sizes: Sequence[tuple[int, int]], padded_size: tuple[int, int]
) -> list[Tensor]:
    """For each level, (B, hᵢ, wᵢ) that is true outside the images, whose (H, W) are `sizes`."""
    outside = torch.ones(len(sizes), 1, *padded_size, dtype=torch.uint8, device=levels[0].device)
    for mask, (height, width) in zip(outside, sizes, strict=True):
        mask[:, :height, :width] = 0
    return [F.interpolate(outside, level.shape[2:])[:, 0].bool() for level in levels]


def sine_encoding(coordinates: Tensor, channels: int, temperature: float = 10000.0) -> Tensor:
    """Coordinates (..., N), where 1 is a full turn, as (..., N · channels) of sines and cosines in turn."""
    periods = temperature ** (torch.arange(0, channels, 2, device=coordinates.device) / channels)
    angles = (coordinates.float() * (2 * math.pi))[..., None] / periods
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-3)


def level_positions(padding: Tensor, dim: int, temperature: float, offset: float) -> Tensor:
    """The encoding (B, dim, h, w) of each token's (y, x) in its image; the first is at 1 + `offset`."""
    rows, columns = (~padding).cumsum(1, dtype=torch.float32), (~padding).cumsum(2, dtype=torch.float32)
    y, x = (rows + offset) / (rows[:, -1:] + 1e-6), (columns + offset) / (columns[:, :, -1:] + 1e-6)
    return sine_encoding(torch.stack([y, x], 3), dim // 2, temperature).permute(0, 3, 1, 2)


def anchors(paddings: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """A box (B, S, 4) around each token, and the (x, y) fractions (B, L, 2) of each level that are image.

    Boxes are (cx, cy, w, h) in fractions of the image; their side doubles with each level.
    """
    boxes, covered = [], []
    for index, padding in enumerate(paddings):
        height, width = padding.shape[1:]
        inside = torch.stack([(~padding[:, 0]).sum(1), (~padding[:, :, 0]).sum(1)], 1)
        axes = [torch.arange(side, device=padding.device) + 0.5 for side in (width, height)]
        centres = torch.stack(torch.meshgrid(*axes, indexing="xy"), 2).flatten(0, 1) / inside[:, None]
        boxes.append(F.pad(centres, (0, 2), value=0.05 * 2**index))
        covered.append(torch.stack([inside[:, 0] / width, inside[:, 1] / height], 1))
    return torch.cat(boxes, 1), torch.stack(covered, 1)


def box_logits(boxes: Tensor, eps: float) -> Tensor:
    """The inverse sigmoid of fractions, which are kept `eps` away from 0 and from 1."""
    return (boxes.clamp(eps, 1) / (1 - boxes).clamp(eps, 1)).log()
