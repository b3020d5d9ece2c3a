"""Chord decoding fused with snapping: the ends stay in registers while the corners stream past."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops import chords
from shared_ops.kernels.common import launch, load_float, sine_and_cosine

MAX_PHI = tl.constexpr(chords.MAX_PHI)
POSITIONS, WARPS = 512, 4


@triton.jit
def _end(
    phi: tl.tensor, sign: tl.tensor, x: tl.tensor, y: tl.tensor, dx: tl.tensor, dy: tl.tensor, h: tl.tensor,
    w: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    sine, cosine = sine_and_cosine(tl.minimum(phi, MAX_PHI) / 4)
    slope = sign * sine / cosine
    end_x = tl.minimum(tl.maximum(x + dx - slope * dy, -0.5), w - 0.5)
    return end_x, tl.minimum(tl.maximum(y + dy + slope * dx, -0.5), h - 0.5)


@triton.jit
def _closer(
    dx: tl.tensor, dy: tl.tensor, corner: tl.tensor, best: tl.tensor, nearest: tl.tensor
) -> tuple[tl.tensor, ...]:
    squared = dx * dx + dy * dy
    return tl.minimum(squared, best), tl.where(squared < best, corner, nearest)


@triton.jit
def snap_kernel(
    field: tl.tensor, corners: tl.tensor, counts: tl.tensor, ends: tl.tensor, h: tl.tensor, w: tl.tensor,
    C: tl.tensor, tau: tl.tensor, limit: tl.tensor, POSITIONS: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    position = tl.program_id(1) * POSITIONS + tl.arange(0, POSITIONS)
    live, place = position < h * w, image * h * w + position
    distance = load_float(field + place * 4, live) * tau
    sine, cosine = sine_and_cosine(load_float(field + place * 4 + 1, live) - 0.5)
    x, y, dx, dy = position % w, position // w, distance * cosine, distance * sine
    x1, y1 = _end(load_float(field + place * 4 + 2, live), 1.0, x, y, dx, dy, h, w)
    x2, y2 = _end(load_float(field + place * 4 + 3, live), -1.0, x, y, dx, dy, h, w)

    best1 = tl.zeros([POSITIONS], tl.float32) + limit
    nearest1 = tl.full([POSITIONS], -1, tl.int32)
    best2, nearest2 = best1, nearest1
    corners += image * C * 2
    for corner in tl.range(tl.minimum(tl.load(counts + image).to(tl.int32), C), loop_unroll_factor=4):
        cx, cy = (
            tl.load(corners + corner * 2).to(tl.float32),
            tl.load(corners + corner * 2 + 1).to(tl.float32),
        )
        best1, nearest1 = _closer(cx - x1, cy - y1, corner, best1, nearest1)
        best2, nearest2 = _closer(cx - x2, cy - y2, corner, best2, nearest2)
    tl.store(ends + place * 2, nearest1, mask=live)
    tl.store(ends + place * 2 + 1, nearest2, mask=live)


def _allocate(field: Tensor, *_: object) -> Tensor:
    return field.new_empty(field.shape[0], field.shape[1] * field.shape[2], 2, dtype=torch.int32)


@torch.library.custom_op("shapefirst::snap_chords", mutates_args=())
def op(field: Tensor, corners: Tensor, counts: Tensor, tau: float, radius: float) -> Tensor:
    ends = _allocate(field)
    batch, height, width, _ = field.shape
    grid = (batch, triton.cdiv(height * width, POSITIONS))
    settings = (height, width, corners.shape[1], tau, min(radius * radius, 1e38), POSITIONS)
    launch(snap_kernel, grid, field, corners, counts, ends, *settings, num_warps=WARPS)
    return ends


op.register_fake(_allocate)
