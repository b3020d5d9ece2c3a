"""Deformable attention: a program takes a run of queries of one head, which sample nearby pixels."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops.kernels.common import block, launch, load_float, neighbour, pixel_below

FORWARD = {"elements": 1024, "num_warps": 4}
BACKWARD = {"elements": 512, "num_warps": 4}


@triton.jit
def _tile(
    S: tl.tensor, Q: tl.tensor, H: tl.constexpr, D: tl.constexpr, QUERIES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """This program's (image, query, head) items, its channels, and where its head starts in `value`."""
    blocks = tl.cdiv(Q, QUERIES)
    head = tl.program_id(0) % H
    query = tl.program_id(0) // H % blocks * QUERIES + tl.arange(0, QUERIES)
    image = (tl.program_id(0) // H // blocks).to(tl.int64)
    item, channel = (image * Q + query) * H + head, tl.arange(0, CHANNELS)[None, :]
    return item, query < Q, channel, (image * S * H + head) * D


@triton.jit
def _point(
    locations: tl.tensor, weights: tl.tensor, slot: tl.tensor, live: tl.tensor, height: tl.tensor,
    width: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    x0, fx = pixel_below(load_float(locations + slot * 2, live), width)
    y0, fy = pixel_below(load_float(locations + slot * 2 + 1, live), height)
    return x0, y0, fx, fy, load_float(weights + slot, live)


@triton.jit(do_not_specialize=["S", "Q"])
def forward_kernel(
    value: tl.tensor, shapes: tl.tensor, locations: tl.tensor, weights: tl.tensor, output: tl.tensor,
    S: tl.tensor, Q: tl.tensor, H: tl.constexpr, D: tl.constexpr, L: tl.constexpr, P: tl.constexpr,
    QUERIES: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    item, live, channel, origin = _tile(S, Q, H, D, QUERIES, CHANNELS)
    total = tl.zeros([QUERIES, CHANNELS], tl.float32)
    start = 0
    for level in range(L):
        height, width = tl.load(shapes + 2 * level).to(tl.int32), tl.load(shapes + 2 * level + 1).to(tl.int32)
        fits = live & (start + height * width <= S)
        for point in tl.static_range(P):
            x0, y0, fx, fy, weight = _point(
                locations, weights, (item * L + level) * P + point, live, height, width
            )
            for corner in tl.static_range(4):
                offset, exists, share_x, share_y = neighbour(x0, y0, fx, fy, height, width, corner)
                place = ((start + offset) * (H * D))[:, None] + channel
                pixel = load_float(value + origin + place, (fits & exists)[:, None] & (channel < D))
                total += (weight * share_x * share_y)[:, None] * pixel
        start += height * width
    tl.store(output + item[:, None] * D + channel, total, mask=live[:, None] & (channel < D))


@triton.jit(do_not_specialize=["S", "Q"])
def backward_kernel(
    value: tl.tensor, shapes: tl.tensor, locations: tl.tensor, weights: tl.tensor, upstream: tl.tensor,
    d_value: tl.tensor, d_locations: tl.tensor, d_weights: tl.tensor, S: tl.tensor, Q: tl.tensor,
    H: tl.constexpr, D: tl.constexpr, L: tl.constexpr, P: tl.constexpr, QUERIES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    item, live, channel, origin = _tile(S, Q, H, D, QUERIES, CHANNELS)
    slope = load_float(upstream + item[:, None] * D + channel, live[:, None] & (channel < D))
    start = 0
    for level in range(L):
        height, width = tl.load(shapes + 2 * level).to(tl.int32), tl.load(shapes + 2 * level + 1).to(tl.int32)
        fits = live & (start + height * width <= S)
        for point in range(P):
            slot = (item * L + level) * P + point
            x0, y0, fx, fy, weight = _point(locations, weights, slot, live, height, width)
            by_weight, by_x, by_y = tl.zeros_like(weight), tl.zeros_like(weight), tl.zeros_like(weight)
            for corner in tl.static_range(4):
                offset, exists, share_x, share_y = neighbour(x0, y0, fx, fy, height, width, corner)
                place = ((start + offset) * (H * D))[:, None] + channel
                inside = (fits & exists)[:, None] & (channel < D)
                agreement = tl.sum(load_float(value + origin + place, inside) * slope, 1)
                by_weight += share_x * share_y * agreement
                by_x += (corner % 2 * 2 - 1) * share_y * agreement
                by_y += (corner // 2 * 2 - 1) * share_x * agreement
                share = (weight * share_x * share_y)[:, None]
                tl.atomic_add(d_value + origin + place, share * slope, inside, "relaxed")
            tl.store(d_weights + slot, by_weight, mask=live)
            tl.store(d_locations + slot * 2, weight * width * by_x, mask=live)
            tl.store(d_locations + slot * 2 + 1, weight * height * by_y, mask=live)
        start += height * width


def _run(kernel: Any, tensors: tuple[Tensor, ...], elements: int, num_warps: int) -> None:
    batch, tokens, heads, depth = tensors[0].shape
    _, queries, _, levels, points = tensors[3].shape
    run = max(elements // block(depth), 1)
    grid = (batch * heads * triton.cdiv(queries, run),)
    sizes = (tokens, queries, heads, depth, levels, points, run, block(depth))
    launch(kernel, grid, *tensors, *sizes, num_warps=num_warps)


def _allocate(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty(*weights.shape[:3], value.shape[3])


@torch.library.custom_op("shapefirst::deformable_attention", mutates_args=())
def op(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    output = _allocate(value, shapes, locations, weights)
    _run(forward_kernel, (value, shapes, locations, weights, output), **FORWARD)
    return output


@torch.library.custom_op("shapefirst::deformable_attention_backward", mutates_args=())
def backward_op(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, upstream: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    d_value = value.new_zeros(value.shape, dtype=torch.float32)
    d_locations, d_weights = locations.new_empty(locations.shape), weights.new_empty(weights.shape)
    tensors = (value, shapes, locations, weights, upstream, d_value, d_locations, d_weights)
    _run(backward_kernel, tensors, **BACKWARD)
    return d_value.to(value.dtype), d_locations, d_weights


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, Tensor, Tensor]:
    d_value, d_locations, d_weights = backward_op(*ctx.saved_tensors, upstream)
    return d_value, None, d_locations, d_weights


op.register_fake(_allocate)
backward_op.register_fake(
    lambda value, _, locations, weights, __: tuple(t.new_empty(t.shape) for t in (value, locations, weights))
)
op.register_autograd(_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
