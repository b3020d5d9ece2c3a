"""What the kernels share: their launch, and the functions that Triton's interpreter lacks."""

import math
from typing import Any

import torch
import triton
import triton.language as tl

PI = tl.constexpr(math.pi)
INF = tl.constexpr(math.inf)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Run `kernel` on the device of its first argument, unless the grid is empty.

    Kernels index flat memory, so tensors are made contiguous here. Outputs must be so already.
    """
    if all(grid):
        flat = [item.contiguous() if isinstance(item, torch.Tensor) else item for item in arguments]
        with torch.cuda.device_of(flat[0]):
            kernel[grid](*flat, **options)


def block(size: int) -> int:
    """The smallest block, a power of two, that holds `size` items."""
    return triton.next_power_of_2(max(size, 1))


@triton.jit
def load_float(pointer: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointer, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    return tl.maximum(x, 0.0) + tl.log(1.0 + tl.exp(-tl.abs(x)))


@triton.jit
def atan2(y: tl.tensor, x: tl.tensor) -> tl.tensor:
    """The angle of (x, y), from the arctangent's series after reducing its argument below tan(π/8)."""
    ax, ay = tl.abs(x), tl.abs(y)
    ratio = tl.minimum(ax, ay) / tl.maximum(tl.maximum(ax, ay), 1e-30)
    turned = ratio > 0.41421356
    z = tl.where(turned, (ratio - 1.0) / (ratio + 1.0), ratio)
    series = tl.zeros_like(z)
    for n in tl.static_range(8):
        series = 1.0 / (15 - 2 * n) - z * z * series
    angle = z * series + tl.where(turned, PI / 4, 0.0)
    angle = tl.where(ay > ax, -angle + PI / 2, angle)
    angle = tl.where(x < 0, -angle + PI, angle)
    return tl.where(y < 0, -angle, angle)


@triton.jit
def sine_and_cosine(turns: tl.tensor) -> tuple[tl.tensor, ...]:
    """Of a fraction of a circle. Triton's own also reduce huge angles, which costs registers and a stack."""
    return _sine(turns), _sine(-turns + 0.25)


@triton.jit
def _sine(turns: tl.tensor) -> tl.tensor:
    near = turns - tl.floor(turns + 0.5)
    x = tl.maximum(tl.minimum(near, -near + 0.5), -near - 0.5) * (2 * PI)
    series = tl.zeros_like(x) + 1.0
    for n in tl.static_range(6):
        series = 1.0 - x * x * series * (1.0 / ((12 - 2 * n) * (13 - 2 * n)))
    return x * series


@triton.jit
def pixel_below(position: tl.tensor, size: tl.tensor) -> tuple[tl.tensor, ...]:
    """The pixel at or below a position in [0, 1] on an axis of `size`, and the share of the next one."""
    pixel = position * size - 0.5
    low = tl.floor(pixel)
    return tl.minimum(tl.maximum(low, -2.0), size + 1.0).to(tl.int32), pixel - low


@triton.jit
def neighbour(
    x0: tl.tensor, y0: tl.tensor, fx: tl.tensor, fy: tl.tensor, height: tl.tensor, width: tl.tensor,
    CORNER: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """One of the four pixels of a bilinear sample: its offset, whether it exists, and its shares."""
    x, y = x0 + CORNER % 2, y0 + CORNER // 2
    share_x = fx if CORNER % 2 else 1.0 - fx
    share_y = fy if CORNER // 2 else 1.0 - fy
    return y * width + x, (x >= 0) & (x < width) & (y >= 0) & (y < height), share_x, share_y
