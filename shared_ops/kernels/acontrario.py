"""The a-contrario test: one thread walks each candidate's rectangle, then sums its binomial tail."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops import acontrario
from shared_ops.kernels.common import INF, launch, load_float

SLACK = tl.constexpr(acontrario.SLACK)
TAIL_PRECISION = tl.constexpr(acontrario.TAIL_PRECISION)
CANDIDATES, WARPS = 32, 1


@triton.jit
def _count(
    directions: tl.tensor, x1: tl.tensor, y1: tl.tensor, x2: tl.tensor, y2: tl.tensor, live: tl.tensor,
    H: tl.tensor, W: tl.tensor, half: tl.tensor, min_cosine: tl.tensor, THICKNESS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The points in each rectangle, and the aligned ones, by walking along its longer axis (u, not v)."""
    steep = tl.abs(y2 - y1) > tl.abs(x2 - x1)
    u1, v1 = tl.where(steep, y1, x1), tl.where(steep, x1, y1)
    u2, v2 = tl.where(steep, y2, x2), tl.where(steep, x2, y2)
    length = tl.sqrt((u2 - u1) * (u2 - u1) + (v2 - v1) * (v2 - v1))
    live = live & (length > SLACK) & (length < INF)
    length = tl.where(live, length, 1.0)
    du, dv = tl.where(live, (u2 - u1) / length, 1.0), (v2 - v1) / length
    dx, dy = tl.where(steep, dv, du), tl.where(steep, du, dv)
    first = tl.maximum(tl.ceil(tl.minimum(u1, u2) - half), 0.0)
    last = tl.minimum(tl.floor(tl.maximum(u1, u2) + half), tl.where(steep, H, W) - 1.0)
    steps = tl.where(live, tl.maximum(last - first + 1, 0.0), 0.0).to(tl.int32)
    u_stride, v_stride, v_end = tl.where(steep, W, 1), tl.where(steep, 1, W), tl.where(steep, W, H)

    total, aligned = tl.zeros_like(steps), tl.zeros_like(steps)
    for step in range(tl.max(steps)):
        u = first + step
        lowest = tl.ceil(v1 + (u - u1) * dv / du - half / tl.abs(du))
        for offset in tl.static_range(THICKNESS):
            v = lowest + offset
            along, across = (u - u1) * du + (v - v1) * dv, (v - v1) * du - (u - u1) * dv
            inside = (along >= -SLACK) & (along <= length + SLACK) & (tl.abs(across) <= half)
            inside = inside & (steps > step) & (v >= 0) & (v < v_end)
            # One 64-bit load fetches both float32 components.
            packed = tl.load(directions + u.to(tl.int32) * u_stride + v.to(tl.int32) * v_stride, inside, 0)
            seen_x = packed.to(tl.int32).to(tl.float32, bitcast=True)
            seen_y = (packed >> 32).to(tl.int32).to(tl.float32, bitcast=True)
            total += inside.to(tl.int32)
            aligned += (tl.abs(seen_x * dx + seen_y * dy) >= min_cosine).to(tl.int32)
    return total, aligned


@triton.jit
def _log_factorial(n: tl.tensor) -> tl.tensor:
    """Stirling's series at n + 4, where it is exact to 1e-6, brought down to n."""
    m = n.to(tl.float64) + 4
    series = (m + 0.5) * tl.log(m) - m + 0.9189385332046727 + (1 - 1 / (30 * m * m)) / (12 * m)
    return series - tl.log(m * (m - 1) * (m - 2) * (m - 3))


@triton.jit
def tail_kernel(
    directions: tl.tensor, segments: tl.tensor, counts: tl.tensor, log_tails: tl.tensor, H: tl.tensor,
    W: tl.tensor, S: tl.tensor, half: tl.tensor, min_cosine: tl.tensor, log_hit: tl.tensor,
    log_miss: tl.tensor, min_density: tl.tensor, THICKNESS: tl.constexpr, CANDIDATES: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    slot = tl.program_id(1) * CANDIDATES + tl.arange(0, CANDIDATES)
    live = (slot < S) & (slot < tl.load(counts + image))
    segment = segments + (image * S + slot) * 4
    x1, y1 = load_float(segment, live) - 0.5, load_float(segment + 1, live) - 0.5
    x2, y2 = load_float(segment + 2, live) - 0.5, load_float(segment + 3, live) - 0.5
    n, k = _count(directions + image * H * W, x1, y1, x2, y2, live, H, W, half, min_cosine, THICKNESS)

    dense = (n > 0) & (k >= min_density * n)
    first = (_log_factorial(n) - _log_factorial(k) - _log_factorial(n - k)).to(tl.float32)
    first += k * log_hit + (n - k) * log_miss
    term, terms = tl.where(dense, 1.0, 0.0), tl.full([CANDIDATES], 1.0, tl.float32)
    while tl.max(term) > TAIL_PRECISION:
        term *= tl.maximum(n - k, 0) / (k + 1.0) * tl.exp(log_hit - log_miss)
        terms += term
        k += 1
    tl.store(log_tails + image * S + slot, tl.where(dense, first + tl.log(terms), INF), mask=slot < S)


def _allocate(directions: Tensor, segments: Tensor, *_: object) -> Tensor:
    return segments.new_empty(segments.shape[:2], dtype=torch.float32)


@torch.library.custom_op("shapefirst::alignment_log_tail", mutates_args=())
def op(
    directions: Tensor,
    segments: Tensor,
    counts: Tensor,
    width: float,
    min_cosine: float,
    probability: float,
    min_density: float,
) -> Tensor:
    log_tails = _allocate(directions, segments)
    batch, slots = log_tails.shape
    packed = directions.float().contiguous().view(torch.int64)
    sizes = (*directions.shape[1:3], slots, width / 2 + acontrario.SLACK, min_cosine)
    test = (math.log(probability), math.log1p(-probability), min_density, acontrario.thickness(width))
    grid = (batch, triton.cdiv(slots, CANDIDATES))
    launch(tail_kernel, grid, packed, segments, counts, log_tails, *sizes, *test, CANDIDATES, num_warps=WARPS)
    return log_tails


op.register_fake(_allocate)
