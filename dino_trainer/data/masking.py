"""iBOT's block-wise random masks."""

import math

import numpy as np

_MIN_BLOCK = 4  # tokens
_MAX_ASPECT = 1 / 0.3


def block_mask(side: int, count: int, random: np.random.Generator) -> np.ndarray:
    """A boolean (side, side) grid with exactly `count` tokens set, in random rectangles."""
    mask = np.zeros((side, side), bool)
    while (missing := count - int(mask.sum())) > 0:
        area = random.uniform(min(_MIN_BLOCK, missing), missing)
        aspect = _MAX_ASPECT ** random.uniform(-1, 1)
        height, width = (min(side, max(1, round(math.sqrt(area * ratio)))) for ratio in (aspect, 1 / aspect))
        top, left = random.integers(side - height + 1), random.integers(side - width + 1)
        block = mask[top : top + height, left : left + width]
        block |= (~block).cumsum().reshape(block.shape) <= missing
    return mask


def batch_masks(
    crops: int, side: int, share: float, ratios: tuple[float, float], random: np.random.Generator
) -> np.ndarray:
    """Boolean masks (crops, side²). A `share` of them hide a part, spread evenly over `ratios`."""
    masks = np.zeros((crops, side * side), bool)
    edges = np.linspace(*ratios, int(crops * share) + 1)
    for mask, ratio in zip(masks, random.uniform(edges[:-1], edges[1:]), strict=False):
        mask[:] = block_mask(side, int(side * side * ratio), random).ravel()
    return random.permutation(masks)
