"""How well found segments and true lines cover each other."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

REACH = 3.0  # pixels
_STEP = 0.25  # pixels between the points that stand for a segment


def _points(lines: np.ndarray) -> np.ndarray:
    ends = np.asarray(lines, float).reshape(-1, 2, 2)
    counts = np.ceil(np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1) / _STEP).astype(int)
    return np.concatenate([np.zeros((0, 2)), *map(np.linspace, ends[:, 0], ends[:, 1], counts)])


def share_near(lines: Sequence[np.ndarray], others: Sequence[np.ndarray], reach: float = REACH) -> float:
    """The share of the total length of `lines` that lies within `reach` pixels of `others`.

    Both hold one array (S, 4) for each image. With true lines first it is recall; with found ones, precision.
    """
    near = [
        KDTree(_points(there)).query(_points(here), distance_upper_bound=reach)[0] <= reach
        for here, there in zip(lines, others, strict=True)
    ]
    return float(np.concatenate(near).mean())
