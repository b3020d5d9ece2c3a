"""Deformable attention as a layer, on `shared_ops.deformable_attention`."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from shared_ops import deformable_attention


def sampling_locations(references: Tensor, offsets: Tensor, shapes: Tensor) -> Tensor:
    """Where each head samples, as float32 (B, Q, H, L, P, 2) for `shared_ops.deformable_attention`.

    Args:
        references: (B, Q, L, 2) points or (B, Q, L, 4) boxes (cx, cy, w, h), in fractions of each level.
        offsets: (B, Q, H, L, P, 2). Around a point they are in pixels of the level; in a box, an offset
            of P reaches its edge.
        shapes: (L, 2) the height and width of each level.
    """
    references = references.float()[:, :, None, :, None]
    if references.shape[-1] == 2:
        step = 1 / shapes.flip(1)[:, None]
    else:
        step = references[..., 2:] / (2 * offsets.shape[4])
    return references[..., :2].addcmul(offsets.float(), step)


def attend(
    layer: Any, query: Tensor, value: Tensor, padding: Tensor | None, references: Tensor, shapes: Tensor
) -> Tensor:
    """What `query` (B, Q, D) reads from the tokens `value` (B, S, D), less those that `padding` (B, S) marks.

    `layer` is a `DeformableAttention`, or a host's module, which has the same attributes. `references` and
    `shapes` are those of `sampling_locations`.
    """
    projected = layer.value_proj(value)
    if padding is not None:
        projected = projected.masked_fill(padding[..., None], 0)
    heads, grid = layer.num_heads, (layer.num_levels, layer.num_points)
    offsets = layer.sampling_offsets(query).unflatten(2, (heads, *grid, 2))
    weights = layer.attention_weights(query).unflatten(2, (heads, -1)).float().softmax(3)
    locations = sampling_locations(references, offsets, shapes)
    return layer.output_proj(
        deformable_attention(
            projected.unflatten(2, (heads, -1)), shapes, locations, weights.unflatten(3, grid)
        )
    )


class DeformableAttention(nn.Module):
    """Each head starts with equal weights on a ray of its own, one pixel further out for each point."""

    forward = attend

    def __init__(self, dim: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.num_heads, self.num_levels, self.num_points = heads, levels, points
        self.sampling_offsets = nn.Linear(dim, heads * levels * points * 2)
        self.attention_weights = nn.Linear(dim, heads * levels * points)
        self.value_proj, self.output_proj = nn.Linear(dim, dim), nn.Linear(dim, dim)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        for projection in (self.value_proj, self.output_proj):
            nn.init.xavier_uniform_(projection.weight)
        rays = torch.view_as_real(torch.exp(torch.arange(heads) * (2j * math.pi / heads)))
        rays = rays / rays.abs().amax(1, keepdim=True)
        offsets = rays[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.data.copy_(offsets.expand(-1, levels, -1, -1).flatten())
