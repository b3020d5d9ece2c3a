"""Level lines: the direction along which an image's grey value stays the same."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_shapes, precise

# LSD's bound: below it, an error of two grey levels could turn the gradient by more than 22.5°.
MIN_GRADIENT = 2 / math.sin(math.pi / 8) / 255


def level_lines(grey: Tensor, *, min_gradient: float = MIN_GRADIENT) -> Tensor:
    """Unit vectors at right angles to the gradient of each 2×2 block of pixels.

    Args:
        grey: (B, H, W) in [0, 1].
        min_gradient: in grey range per pixel. At or below it the direction is undefined.

    Returns:
        (B, H, W, 2) as (x, y) in float32. Entry [i, j] lies at (j + ½, i + ½), with pixel centres on
        integers. It is zero where undefined, and in the last row and column.
    """
    check_shapes(grey=(grey, "B H W"))
    check_floating(grey=grey)
    if not min_gradient >= 0:
        raise ValueError(f"min_gradient must be 0 or more, not {min_gradient}")
    if backend_for(grey) == "triton":
        from shared_ops.kernels.gradients import op

        return op(grey.detach(), min_gradient)
    return reference(grey.detach(), min_gradient)


def diagonal_differences(grey: Tensor) -> tuple[Tensor, Tensor]:
    """The change along the falling and the rising diagonal of each 2×2 block of (B, H, W), left to right.

    Both are (B, H − 1, W − 1), placed as `level_lines` places its entries.
    """
    return grey[:, 1:, 1:] - grey[:, :-1, :-1], grey[:, :-1, 1:] - grey[:, 1:, :-1]


def reference(grey: Tensor, min_gradient: float) -> Tensor:
    falling, rising = diagonal_differences(precise(grey))
    dx, dy = (falling + rising) / 2, (falling - rising) / 2
    norm = (dx * dx + dy * dy).sqrt_()
    scale = torch.where(norm > min_gradient, 1 / norm, 0)
    return F.pad(torch.stack([-dy * scale, dx * scale], -1), (0, 0, 0, 1, 0, 1))
