"""Level lines in one pass over the image."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops.kernels.common import launch, load_float

PIXELS = 1024


@triton.jit
def level_kernel(
    grey: tl.tensor, directions: tl.tensor, H: tl.tensor, W: tl.tensor, min_gradient: tl.tensor,
    PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    pixel = tl.program_id(1) * PIXELS + tl.arange(0, PIXELS)
    place = tl.program_id(0).to(tl.int64) * H * W + pixel
    whole = (pixel % W < W - 1) & (pixel < (H - 1) * W)
    falling = load_float(grey + place + W + 1, whole) - load_float(grey + place, whole)
    rising = load_float(grey + place + 1, whole) - load_float(grey + place + W, whole)
    dx, dy = (falling + rising) / 2, (falling - rising) / 2
    norm = tl.sqrt(dx * dx + dy * dy)
    scale = tl.where(norm > min_gradient, 1 / tl.maximum(norm, 1e-30), 0.0)
    result = tl.join(-dy * scale, dx * scale)
    tl.store(directions + place[:, None] * 2 + tl.arange(0, 2), result, mask=(pixel < H * W)[:, None])


def _allocate(grey: Tensor, min_gradient: float) -> Tensor:
    return grey.new_empty(*grey.shape, 2, dtype=torch.float32)


@torch.library.custom_op("shapefirst::level_lines", mutates_args=())
def op(grey: Tensor, min_gradient: float) -> Tensor:
    directions = _allocate(grey, min_gradient)
    batch, height, width = grey.shape
    grid = (batch, triton.cdiv(height * width, PIXELS))
    launch(level_kernel, grid, grey, directions, height, width, min_gradient, PIXELS)
    return directions


op.register_fake(_allocate)
