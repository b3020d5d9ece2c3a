"""Multi-scale deformable attention."""

from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional as F

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_integer, check_shapes, precise, recomputed

_CHUNK = 1 << 18  # points
_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)  # torch 2.1 lacks it


def deformable_attention(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Sum bilinear samples of L feature levels, for each query and head.

    Args:
        value: (B, S, H, D) for H heads; the levels follow each other along S, each row by row.
        shapes: (L, 2) the height and width of each level. Their areas must sum to S, which is checked on
            a CPU only, because the check would stall a GPU.
        locations: (B, Q, H, L, P, 2) as (x, y), where 0 and 1 are a level's outer edges. Outside is zero.
        weights: (B, Q, H, L, P).

    Returns:
        (B, Q, H·D) in the type of `value`. Coordinates and sums are float32 whatever the inputs are.
    """
    sizes = check_shapes(
        value=(value, "B S H D"),
        shapes=(shapes, "L 2"),
        locations=(locations, "B Q H L P 2"),
        weights=(weights, "B Q H L P"),
    )
    check_floating(value=value, locations=locations, weights=weights)
    check_integer(shapes=shapes)
    if not shapes.is_cuda and not _is_compiling() and shapes.prod(1).sum() != sizes["S"]:
        raise ValueError(f"the levels {shapes.tolist()} do not add up to the {sizes['S']} tokens of value")
    if backend_for(value) == "triton":
        from shared_ops.kernels.deform_attn import op

        return op(value, shapes, locations, weights).flatten(2)
    return reference(value, shapes, locations, weights).flatten(2)


def reference(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """(B, Q, H, D). A CPU takes as many heads at a time as stay in its cache."""
    step = max(1, _CHUNK // max(1, weights[:, :, :1].numel()))
    if not value.is_cpu or _is_compiling() or step >= value.shape[2]:
        return _sample(value, shapes, locations, weights)
    heads = zip(*(tensor.split(step, 2) for tensor in (value, locations, weights)), strict=True)
    return torch.cat([recomputed(_sample, some, shapes, *others) for some, *others in heads], 2)


def _sample(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """A weighted bag of the four pixels around each point."""
    batch, tokens, heads, depth = value.shape
    areas = shapes.prod(1)
    levels = torch.stack([*shapes.T, areas.cumsum(0) - areas])
    height, width, first = levels.int().repeat_interleave(weights.shape[4], 1)
    # Heads lead, so that neighbouring bags read neighbouring rows.
    table = precise(value).transpose(1, 2).reshape(batch * heads * tokens, depth)
    first = (
        first
        + torch.arange(batch * heads, dtype=torch.int32, device=value.device).view(batch, heads, 1, 1)
        * tokens
    )
    x, y = locations.to(table.dtype).transpose(1, 2).flatten(3, 4).unbind(-1)
    columns = _neighbours(x.contiguous(), width)
    weights = weights.transpose(1, 2).flatten(3).to(table.dtype).contiguous()
    rows, shares = [], []
    for row, row_share in _neighbours(y.contiguous(), height):
        start, row_weight = first.addcmul(row, width), weights * row_share
        rows += [start + column for column, _ in columns]
        shares += [row_weight * share for _, share in columns]
    bags: Any = _CpuBags.apply if value.is_cpu and not _is_compiling() else _bags
    output = bags(table, *(torch.cat(parts, 3).flatten(0, 2) for parts in (rows, shares)))
    return output.view(batch, heads, locations.shape[1], depth).transpose(1, 2).to(value.dtype)


def _neighbours(position: Tensor, size: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two pixels around `position` on an axis of `size`, each with its share (zero outside)."""
    extent = size.to(position.dtype)
    pixel = position * extent - 0.5
    low = pixel.detach().floor()
    fraction = pixel - low
    pairs = []
    for index, share in ((low, 1 - fraction), (low + 1, fraction)):
        inside = torch.minimum(index.nan_to_num(0).clamp_(min=0), extent - 1)
        pairs.append((inside.int(), share * index.clone().eq_(inside)))
    return pairs


def _bags(table: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
    """For each of N bags, the sum of its `rows` (N, n) of `table`, weighted by `shares` (N, n)."""
    return F.embedding_bag(rows, table, per_sample_weights=shares, mode="sum")


class _CpuBags(torch.autograd.Function):
    """`_bags` with the table's gradient as a sparse product, which is several times faster on a CPU."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, shares: Tensor) -> Tensor:
        ctx.save_for_backward(table, rows, shares)
        return _bags(table, rows, shares)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, Tensor]:
        table, rows, shares = (tensor.detach() for tensor in ctx.saved_tensors)
        upstream, flat = upstream.detach().contiguous(), rows.flatten()
        starts = torch.arange(len(rows) + 1, dtype=rows.dtype) * rows.shape[1]
        matrix = csr_array((shares.numpy().ravel(), flat.numpy(), starts.numpy()), (len(rows), len(table)))
        d_shares = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            upstream, table, flat, starts[:-1], offset2bag=flat[:0], mode=0
        )
        return torch.from_numpy(matrix.T @ upstream.numpy()), None, d_shares.view_as(shares)
