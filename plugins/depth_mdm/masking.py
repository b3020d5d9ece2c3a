"""What the model does not get to see: tokens, by the sensor's validity, and pixels, by a pattern."""

import numpy as np


def hidden_tokens(
    valid: np.ndarray, patch: int, ratio: float, mixed: float, random: np.random.Generator
) -> np.ndarray:
    """Which depth tokens (h, w) to hide, given the boolean `valid` pixels (h·patch, w·patch).

    Empty patches always, partly valid ones with the probability `mixed`, and whole ones at random until
    `ratio` of all are hidden.
    """
    share = valid.reshape(len(valid) // patch, patch, -1, patch).mean((1, 3))
    hidden = (share == 0) | ((share < 1) & (random.random(share.shape) < mixed))
    hidden.flat[
        random.permutation(np.flatnonzero(share == 1))[: max(0, round(ratio * share.size) - hidden.sum())]
    ] = True
    return hidden


def outside_blocks(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """Boolean (H, W), but for three rectangles that may overlap, each 20% to 50% of each side."""
    kept = np.ones(shape, bool)
    for _ in range(3):
        height, width = (random.uniform(0.2, 0.5, 2) * shape).astype(int)
        top, left = random.integers(np.subtract(shape, (height, width)) + 1)
        kept[top : top + height, left : left + width] = False
    return kept


def sparse_points(valid: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """`count` of the boolean `valid` pixels (H, W), or all if there are fewer."""
    kept, places = np.zeros(valid.shape, bool), np.flatnonzero(valid)
    kept.flat[random.choice(places, min(count, len(places)), replace=False)] = True
    return kept
