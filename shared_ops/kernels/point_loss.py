"""Point-sampled mask sums. Targets are read as bytes, and the backward pass samples again."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops.kernels.common import launch, load_float, neighbour, pixel_below, softplus

POINTS = 512
_SIZES = ["K", "P", "h", "w", "H", "W"]  # they change from batch to batch


@triton.jit
def _sample(
    image: tl.tensor, x: tl.tensor, y: tl.tensor, height: tl.tensor, width: tl.tensor, live: tl.tensor
) -> tl.tensor:
    x0, fx = pixel_below(x, width)
    y0, fy = pixel_below(y, height)
    total = tl.zeros_like(x)
    for corner in tl.static_range(4):
        offset, exists, share_x, share_y = neighbour(x0, y0, fx, fy, height, width, corner)
        total += share_x * share_y * load_float(image + offset, live & exists)
    return total


@triton.jit
def _samples(
    logits: tl.tensor, targets: tl.tensor, points: tl.tensor, K: tl.tensor, P: tl.tensor, h: tl.tensor,
    w: tl.tensor, H: tl.tensor, W: tl.tensor, POINTS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """This program's mask and points, with the logit and the target at each."""
    mask = tl.program_id(0).to(tl.int64)
    point = tl.program_id(1) * POINTS + tl.arange(0, POINTS)
    live = point < P
    x, y = tl.split(load_float(points + (mask * P + point)[:, None] * 2 + tl.arange(0, 2), live[:, None]))
    logit = _sample(logits + mask * h * w, x, y, h, w, live)
    return mask, x, y, live, logit, _sample(targets + mask // K * H * W, x, y, H, W, live)


@triton.jit(do_not_specialize=_SIZES)
def sums_kernel(
    logits: tl.tensor, targets: tl.tensor, points: tl.tensor, sums: tl.tensor, K: tl.tensor, P: tl.tensor,
    h: tl.tensor, w: tl.tensor, H: tl.tensor, W: tl.tensor, POINTS: tl.constexpr,
) -> None:  # fmt: skip
    mask, _, _, live, logit, truth = _samples(logits, targets, points, K, P, h, w, H, W, POINTS)
    probability = tl.where(live, tl.sigmoid(logit), 0.0)
    sums += (mask * tl.num_programs(1) + tl.program_id(1)) * 3
    tl.store(sums, tl.sum(tl.where(live, softplus(logit) - logit * truth, 0.0)))
    tl.store(sums + 1, tl.sum(probability * truth))
    tl.store(sums + 2, tl.sum(probability + truth))


@triton.jit(do_not_specialize=_SIZES)
def gradient_kernel(
    logits: tl.tensor, targets: tl.tensor, points: tl.tensor, upstream: tl.tensor, gradient: tl.tensor,
    K: tl.tensor, P: tl.tensor, h: tl.tensor, w: tl.tensor, H: tl.tensor, W: tl.tensor,
    POINTS: tl.constexpr,
) -> None:  # fmt: skip
    mask, x, y, live, logit, truth = _samples(logits, targets, points, K, P, h, w, H, W, POINTS)
    probability = tl.sigmoid(logit)
    upstream += mask * 3
    slope = tl.load(upstream) * (probability - truth)
    slope += (tl.load(upstream + 1) * truth + tl.load(upstream + 2)) * probability * (1 - probability)
    x0, fx = pixel_below(x, w)
    y0, fy = pixel_below(y, h)
    for corner in tl.static_range(4):
        offset, exists, share_x, share_y = neighbour(x0, y0, fx, fy, h, w, corner)
        tl.atomic_add(gradient + mask * h * w + offset, slope * share_x * share_y, live & exists, "relaxed")


def _run(kernel: Any, logits: Tensor, targets: Tensor, points: Tensor, *others: Tensor) -> None:
    masks, copies, count, _ = points.shape
    sizes = (copies, count, *logits.shape[2:], *targets.shape[1:])
    grid = (masks * copies, triton.cdiv(count, POINTS))
    launch(kernel, grid, logits, targets.view(torch.uint8), points, *others, *sizes, POINTS)


@torch.library.custom_op("shapefirst::point_mask_sums", mutates_args=())
def op(logits: Tensor, targets: Tensor, points: Tensor) -> Tensor:
    blocks = triton.cdiv(points.shape[2], POINTS)
    sums = logits.new_empty(*logits.shape[:2], blocks, 3, dtype=torch.float32)
    _run(sums_kernel, logits, targets, points, sums)
    return sums.sum(2)


@torch.library.custom_op("shapefirst::point_mask_sums_backward", mutates_args=())
def backward_op(logits: Tensor, targets: Tensor, points: Tensor, upstream: Tensor) -> Tensor:
    gradient = logits.new_zeros(logits.shape, dtype=torch.float32)
    _run(gradient_kernel, logits, targets, points, upstream, gradient)
    return gradient.to(logits.dtype)


op.register_fake(lambda logits, *_: logits.new_empty(*logits.shape[:2], 3, dtype=torch.float32))
backward_op.register_fake(lambda logits, *_: logits.new_empty(logits.shape))
op.register_autograd(
    lambda ctx, upstream: (backward_op(*ctx.saved_tensors, upstream), None, None),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
