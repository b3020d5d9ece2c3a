"""The matching cost: a block of queries stays in registers while the targets stream past."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops import boxes as geometry
from shared_ops.kernels.common import launch, load_float, softplus

EPSILON = tl.constexpr(geometry.EPSILON)
QUERIES, ROWS = 256, 8


@triton.jit
def _spans(
    centre: tl.tensor, size: tl.tensor, other_centre: tl.tensor, other_size: tl.tensor
) -> tuple[tl.tensor, ...]:
    """How much of an axis two intervals share, and how much they span together."""
    low, high = centre - size / 2, centre + size / 2
    start, end = other_centre - other_size / 2, other_centre + other_size / 2
    shared = tl.maximum(tl.minimum(high, end) - tl.maximum(low, start), 0.0)
    return shared, tl.maximum(high, end) - tl.minimum(low, start)


@triton.jit
def cost_kernel(
    logits: tl.tensor, boxes: tl.tensor, targets: tl.tensor, counts: tl.tensor, cost: tl.tensor,
    B: tl.tensor, T: tl.tensor, Q: tl.tensor, score_weight: tl.tensor, l1_weight: tl.tensor,
    giou_weight: tl.tensor, alpha: tl.tensor, gamma: tl.tensor, QUERIES: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(0).to(tl.int64)
    image = problem % B
    row = (tl.program_id(1) * ROWS + tl.arange(0, ROWS))[:, None]
    query = (tl.program_id(2) * QUERIES + tl.arange(0, QUERIES))[None, :]
    is_query, is_row = query < Q, row < T

    logit = load_float(logits + problem * Q + query, is_query)
    miss, hit = softplus(-logit), softplus(logit)  # −log p and −log(1 − p)
    score = alpha * tl.exp(-gamma * hit) * miss - (1 - alpha) * tl.exp(-gamma * miss) * hit

    box, target = boxes + (problem * Q + query) * 4, targets + (image * T + row) * 4
    x, y = load_float(box, is_query), load_float(box + 1, is_query)
    w, h = load_float(box + 2, is_query), load_float(box + 3, is_query)
    tx, ty = load_float(target, is_row), load_float(target + 1, is_row)
    tw, th = load_float(target + 2, is_row), load_float(target + 3, is_row)
    l1 = tl.abs(x - tx) + tl.abs(y - ty) + tl.abs(w - tw) + tl.abs(h - th)
    shared_x, hull_x = _spans(x, w, tx, tw)
    shared_y, hull_y = _spans(y, h, ty, th)
    shared, hull = shared_x * shared_y, hull_x * hull_y
    union = w * h + tw * th - shared
    giou = shared / tl.maximum(union, EPSILON) - (hull - union) / tl.maximum(hull, EPSILON)

    total = score_weight * score + l1_weight * l1 - giou_weight * giou
    total = tl.where(row < tl.load(counts + image), total, 0.0)
    tl.store(cost + (problem * T + row) * Q + query, total, mask=is_row & is_query)


def _allocate(logits: Tensor, boxes: Tensor, targets: Tensor, *_: object) -> Tensor:
    layers, batch, queries = logits.shape
    return logits.new_empty(layers, batch, targets.shape[1], queries, dtype=torch.float32)


@torch.library.custom_op("shapefirst::matching_cost", mutates_args=())
def op(
    logits: Tensor,
    boxes: Tensor,
    targets: Tensor,
    counts: Tensor,
    score_weight: float,
    l1_weight: float,
    giou_weight: float,
    alpha: float,
    gamma: float,
) -> Tensor:
    cost = _allocate(logits, boxes, targets)
    layers, batch, rows, queries = cost.shape
    grid = (layers * batch, triton.cdiv(rows, ROWS), triton.cdiv(queries, QUERIES))
    settings = (score_weight, l1_weight, giou_weight, alpha, gamma, QUERIES, ROWS)
    launch(cost_kernel, grid, logits, boxes, targets, counts, cost, batch, rows, queries, *settings)
    return cost


op.register_fake(_allocate)
