"""Boundary forcing: the teacher's validated segments decide what is masked and what is predicted there."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dino_trainer.losses import Center
from dinov2_boundary.head import BoundaryHead
from dinov2_boundary.segments import find_segments, render_segments
from dinov2_boundary.settings import BoundarySettings
from shapefirst.runtime import mean_over_ranks
from shared_ops import soft_bin_cross_entropy


class BoundaryTargets(NamedTuple):
    """For B crops of N tokens.

    Attributes:
        forced: (B, N) boolean: the boundary tokens that are hidden from the student: by default, all.
        supervised: (B, N) boolean: the boundary tokens of the crops with enough segments.
        field: (B, h, w, 4) the re-rendered field, with uniform random values outside every support.
        metrics: scalars for the log.
    """

    forced: Tensor
    supervised: Tensor
    field: Tensor
    metrics: dict[str, Tensor]


class BoundaryForcing(nn.Module):
    """The boundary branch, for any trainer that has a student, an EMA teacher and a token mask."""

    def __init__(self, settings: BoundarySettings, patch_size: int) -> None:
        super().__init__()
        self.settings, self.patch_size, self.tile = settings, patch_size, settings.tile(patch_size)
        self.center = Center(4, settings.head_bins, momentum=settings.center_momentum)

    def build_head(self, embed_dim: int) -> BoundaryHead:
        """A head for tokens of `embed_dim` channels."""
        return BoundaryHead(embed_dim, self.tile, self.settings)

    @torch.no_grad()
    def targets(
        self, head: BoundaryHead, tokens: Tensor, images: Tensor, temperature: float
    ) -> BoundaryTargets:
        """From the teacher's head, patch tokens (B, N, D) and RGB crops (B, 3, H, W) in [0, 1].

        It never waits for the device. Every rank must call it.
        """
        grid = tokens.unflatten(1, (images.shape[2] // self.patch_size, -1))
        field, total = head.field(grid, self.center.value, temperature)
        self.center.update(total, field.numel() // 4)
        return self.targets_from_field(field, images)

    def targets_from_field(self, field: Tensor, images: Tensor) -> BoundaryTargets:
        """The same, from a field (B, h, w, 4) that has been read out already."""
        segments = find_segments(field, images, self.settings)
        clean, support, tokens = render_segments(
            segments, (field.shape[1], field.shape[2]), self.tile, self.settings
        )
        crossed, enough = tokens.flatten(1), segments.counts >= self.settings.min_segments
        metrics = {
            "segments_per_image": segments.counts.float().mean(),
            "boundary_token_share": crossed.float().mean(),
            "skipped_image_share": 1 - enough.float().mean(),
            "overflow_image_share": segments.overflowed.float().mean(),
        }
        labels = torch.where(support[..., None], clean, torch.rand_like(clean))
        hidden = torch.rand(len(crossed), 1, device=crossed.device) < self.settings.forcing_probability
        return BoundaryTargets(crossed & hidden, crossed & enough[:, None], labels, metrics)

    def loss(self, head: BoundaryHead, tokens: Tensor, targets: BoundaryTargets) -> Tensor:
        """The weighted L_bnd of the student's patch tokens (B, N, D): a mean over the positions of all ranks.

        The head runs on the supervised tokens alone, and runs even if there are none.
        """
        chosen = targets.supervised.nonzero(as_tuple=True)
        entropy = soft_bin_cross_entropy(
            head(tokens[chosen]),
            head.tiles(targets.field)[chosen].flatten(0, 1),
            temperature=self.settings.student_temperature,
            label_temperature=self.settings.label_temperature,
        )
        positions = mean_over_ranks(entropy.new_full((), len(entropy))).clamp(min=1)
        return self.settings.loss_weight * entropy.sum() / positions
