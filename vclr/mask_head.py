"""Prototype mask heads: a mask is the dot product of a query's prototype with a map of features."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vclr.enlarged import convolve_stacked
from vclr.structures import BranchOutput


class _StackedLinear(nn.Module):
    """One linear layer for each set of predictions, applied in one product."""

    def __init__(self, sets: int, inputs: int, outputs: int) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(sets, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(sets, 1, outputs).uniform_(-bound, bound))

    def forward(self, features: Tensor) -> Tensor:
        """Apply the last L layers to `features` (L, N, inputs)."""
        return torch.baddbmm(self.bias[-len(features) :], features, self.weight[-len(features) :])


class MaskHead(nn.Module):
    """What both heads share: an MLP from a query to its prototype, for each of `sets` layers."""

    def __init__(self, sets: int, dim: int, channels: int) -> None:
        super().__init__()
        self.prototypes = nn.Sequential(
            _StackedLinear(sets, dim, dim),
            nn.ReLU(),
            _StackedLinear(sets, dim, dim),
            nn.ReLU(),
            _StackedLinear(sets, dim, channels),
        )
        self.norm = nn.LayerNorm(channels)

    def fuse(self, levels: Sequence[Tensor]) -> Tensor:
        """Merge the levels into one map (B, C, h, w) at the finest one's size."""
        raise NotImplementedError

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Mask features (B, h, w, C) from the encoder's levels (B, D, hᵢ, wᵢ), finest first."""
        return self.norm(self.fuse(levels).permute(0, 2, 3, 1))

    def logits(self, features: Tensor, queries: Tensor) -> Tensor:
        """Mask logits (B, N, L, h, w) of `queries` (L, B, N, D) from the last L layers."""
        layers, batch, count, _ = queries.shape
        prototypes = self.prototypes(queries.flatten(1, 2)).unflatten(1, (batch, count))
        maps = prototypes.movedim(0, 2).flatten(1, 2) @ features.flatten(1, 2).mT
        return maps.view(batch, count, layers, *features.shape[1:3])

    def last_layer(self, output: BranchOutput) -> tuple[Tensor, Tensor, Tensor]:
        """The last layer's object logits (B, Q), boxes (B, Q, 4) and mask logits (B, Q, h, w)."""
        last = output.predictions[-1:]
        return last.logits[0], last.boxes[0], self.logits(self(output.levels), last.queries)[:, :, 0]


class WideMaskHead(MaskHead):
    """The authors' head: all levels side by side, plus a residual pair of wide 3×3 convolutions."""

    def __init__(self, *, sets: int, dim: int = 256, levels: int = 4) -> None:
        channels = dim * levels
        super().__init__(sets, dim, channels)
        self.residual = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 3, padding=1),
            nn.BatchNorm2d(2 * channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(2 * channels, channels, 3, padding=1),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def fuse(self, levels: Sequence[Tensor]) -> Tensor:
        size = levels[0].shape[2:]
        enlarged = [F.interpolate(level, size, mode="bilinear", align_corners=True) for level in levels[1:]]
        stacked = torch.cat([levels[0], *enlarged], 1)
        if not stacked.is_cpu:  # where the convolution has tensor cores that the smaller products may lack
            return stacked + self.residual(stacked)
        first, *others = self.residual
        hidden = convolve_stacked(levels, first.weight, first.bias)
        for layer in others:
            hidden = layer(hidden)
        return stacked + hidden


class LeanMaskHead(MaskHead):
    """Our head: levels are narrowed before they are enlarged and summed, so the convolutions stay small."""

    def __init__(self, *, sets: int, dim: int = 256, levels: int = 4, channels: int = 128) -> None:
        super().__init__(sets, dim, channels)
        self.laterals = nn.ModuleList(nn.Conv2d(dim, channels, 1) for _ in range(levels))
        self.residual = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.GroupNorm(8, channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def fuse(self, levels: Sequence[Tensor]) -> Tensor:
        *finer, merged = (lateral(level) for lateral, level in zip(self.laterals, levels, strict=True))
        for level in reversed(finer):
            merged = level + F.interpolate(merged, level.shape[2:], mode="bilinear")
        return merged + self.residual(merged)
