"""Field rendering: a program takes a few tokens, and finds their positions' nearest segments."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops import render
from shared_ops.kernels.common import INF, PI, atan2, block, launch, load_float

SLACK = tl.constexpr(render.SLACK)
MIN_DISTANCE = tl.constexpr(render.MIN_DISTANCE)
POSITIONS, WARPS = 1024, 4


@triton.jit
def _line(segment: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, ...]:
    """A segment's first end, unit direction and length."""
    x1, y1 = load_float(segment, live), load_float(segment + 1, live)
    dx, dy = load_float(segment + 2, live) - x1, load_float(segment + 3, live) - y1
    length = tl.sqrt(dx * dx + dy * dy)
    return x1, y1, dx / tl.maximum(length, SLACK), dy / tl.maximum(length, SLACK), length


@triton.jit
def _project(x: tl.tensor, y: tl.tensor, dx: tl.tensor, dy: tl.tensor) -> tuple[tl.tensor, ...]:
    return x * dx + y * dy, y * dx - x * dy


@triton.jit
def render_kernel(
    segments: tl.tensor, counts: tl.tensor, field: tl.tensor, support: tl.tensor, tokens: tl.tensor,
    S: tl.tensor, h: tl.tensor, w: tl.tensor, tau: tl.tensor, TILE: tl.constexpr, TOKENS: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    segments += image * S * 4
    token = (tl.program_id(1) * TOKENS + tl.arange(0, TOKENS))[:, None]
    cell = tl.arange(0, CELLS)[None, :]
    columns, total = w // TILE, (h // TILE) * (w // TILE)
    left, top = token % columns * TILE, token // columns * TILE
    column, row = left + cell % TILE, top + cell // TILE
    x, y = column.to(tl.float32), row.to(tl.float32)
    centre_x, centre_y, half = left + (TILE - 1) / 2, top + (TILE - 1) / 2, TILE / 2 + SLACK

    best = tl.full([TOKENS, CELLS], INF, tl.float32)
    nearest = tl.full([TOKENS, CELLS], -1, tl.int32)
    touched = tl.zeros([TOKENS, 1], tl.int32)
    for slot in range(tl.minimum(tl.load(counts + image).to(tl.int32), S)):
        x1, y1, dx, dy, length = _line(segments + slot * 4, slot < S)
        if length > SLACK:
            along, across = _project(x - x1, y - y1, dx, dy)
            beyond = tl.maximum(tl.abs(along - length / 2) - length / 2, 0.0)
            squared = across * across + beyond * beyond
            closer = squared < best - SLACK
            best, nearest = tl.where(closer, squared, best), tl.where(closer, slot, nearest)
            # A segment misses a square only if x, y or its own normal separates them.
            _, gap = _project(centre_x - x1, centre_y - y1, dx, dy)
            touches = tl.abs(gap) <= (tl.abs(dx) + tl.abs(dy)) * half
            touches &= tl.abs(centre_x - x1 - dx * length / 2) <= tl.abs(dx) * length / 2 + half
            touches &= tl.abs(centre_y - y1 - dy * length / 2) <= tl.abs(dy) * length / 2 + half
            touched |= touches.to(tl.int32)
    tl.store(tokens + image * total + token, touched != 0, mask=token < total)

    ax, ay, ux, uy, span = _line(segments + nearest * 4, nearest >= 0)
    ahead, aside = _project(x - ax, y - ay, ux, uy)
    distance, side, rest = tl.abs(aside), tl.where(aside > 0, 1.0, -1.0), span - ahead
    supported = (distance > MIN_DISTANCE) & (distance <= tau) & (ahead > SLACK) & (rest > SLACK)
    theta = atan2(-side * ux, side * uy) / (2 * PI) + 0.5
    phi1 = atan2(tl.where(aside > 0, rest, ahead), distance) / (PI / 2)
    phi2 = atan2(tl.where(aside > 0, ahead, rest), distance) / (PI / 2)
    channels = tl.reshape(tl.join(tl.join(distance / tau, phi1), tl.join(theta, phi2)), [TOKENS, CELLS, 4])
    live, place = (token < total) & (cell < TILE * TILE), (image * h + row) * w + column
    tl.store(support + place, supported, mask=live)
    channels = tl.where(supported[:, :, None], channels, 0.0)
    tl.store(field + place[:, :, None] * 4 + tl.arange(0, 4), channels, mask=live[:, :, None])


def _allocate(
    segments: Tensor, counts: Tensor, height: int, width: int, tile: int, tau: float
) -> tuple[Tensor, Tensor, Tensor]:
    batch = segments.shape[0]
    return (
        segments.new_empty(batch, height, width, 4, dtype=torch.float32),
        segments.new_empty(batch, height, width, dtype=torch.bool),
        segments.new_empty(batch, height // tile, width // tile, dtype=torch.bool),
    )


@torch.library.custom_op("shapefirst::render_field", mutates_args=())
def op(
    segments: Tensor, counts: Tensor, height: int, width: int, tile: int, tau: float
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = _allocate(segments, counts, height, width, tile, tau)
    batch, slots, _ = segments.shape
    cells = block(tile * tile)
    run = max(POSITIONS // cells, 1)
    grid = (batch, triton.cdiv(height * width // (tile * tile), run))
    sizes = (slots, height, width, tau, tile, run, cells)
    launch(render_kernel, grid, segments, counts, *outputs, *sizes, num_warps=WARPS)
    return outputs


op.register_fake(_allocate)
