"""DINO's contrastive denoising: extra queries that start near a target, or a little too far from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from shared_ops.tensors import filled
from vclr.model.levels import box_logits
from vclr.structures import Targets


class NoisyQueries(NamedTuple):
    """N queries in the order of `vclr.structures.Denoising`, ahead of Q matching ones.

    Attributes:
        features: (B, N, D).
        box_logits: (B, N, 4).
        hidden: (N + Q, N + Q), true where a query must not look at another.
    """

    features: Tensor
    box_logits: Tensor
    hidden: Tensor
    groups: int


class ContrastiveDenoising(nn.Module):
    """As many groups as fit in `queries`, positive and negative ones together, and at least one.

    A positive query's corners move by up to `box_noise` half-sides, and a negative's by up to twice that.
    """

    def __init__(self, dim: int, queries: int, box_noise: float) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.randn(dim))
        self.queries, self.box_noise = queries, box_noise

    def forward(self, targets: Targets, matching: int) -> NoisyQueries:
        """The queries for `targets`, beside `matching` others that must not see them."""
        batch, slots, _ = targets.boxes.shape
        groups, device = max(1, self.queries // max(1, 2 * slots)), targets.boxes.device
        boxes = targets.boxes[:, None, None]
        shape = (batch, groups, 2, slots, 4)
        distance = torch.rand(shape, device=device) + torch.arange(2, device=device)[:, None, None]
        sign = torch.randint(2, shape, device=device) * 2 - 1
        shift = sign * distance * boxes[..., 2:].tile(2) * (self.box_noise / 2)
        noisy = box_convert((box_convert(boxes, "cxcywh", "xyxy") + shift).clamp(0, 1), "xyxy", "cxcywh")

        real = filled(targets.counts, slots).repeat(1, 2 * groups)[..., None]
        count = real.shape[1]
        group = (torch.arange(count + matching, device=device) // max(1, 2 * slots)).clamp(max=groups)
        hidden = group[:, None] != group
        hidden[:, count:] = False
        logits = box_logits(noisy.flatten(1, 3), 1e-3)
        return NoisyQueries(real * self.embedding, real * logits, hidden, groups)
