"""Mask losses on sampled points."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_positive, check_shapes, precise


def point_mask_loss(logits: Tensor, targets: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """Binary cross-entropy and dice of K predictions for each of M masks, at P points each.

    Args:
        logits: (M, K, h, w) mask logits. Only they get a gradient.
        targets: (M, H, W) boolean masks of the same extent, at any resolution.
        points: (M, K, P, 2) as (x, y), where 0 and 1 are the outer edges of the maps. Both maps are
            sampled bilinearly, with zeros outside.

    Returns:
        The mean cross-entropy and 1 − (2·Σpt + 1) / (Σp + Σt + 1), each (M, K) in float32.
    """
    sizes = check_shapes(logits=(logits, "M K h w"), targets=(targets, "M H W"), points=(points, "M K P 2"))
    check_floating(logits=logits, points=points)
    check_positive(the_number_of_points=sizes["P"])
    if targets.dtype != torch.bool:
        raise TypeError(f"targets must be a boolean tensor, not {targets.dtype}")
    if backend_for(logits) == "triton":
        from shared_ops.kernels.point_loss import op

        sums = op(logits, targets, points.detach())
    else:
        sums = reference(logits, targets, points.detach())
    entropy, overlap, mass = sums.unbind(-1)
    return entropy / sizes["P"], 1 - (2 * overlap + 1) / (mass + 1)


def sample_points(maps: Tensor, points: Tensor) -> Tensor:
    """Sample float maps (N, h, w) at points (N, P, 2), given as for `point_mask_loss`; returns (N, P)."""
    grid = points[:, None].to(maps.dtype).mul(2).sub_(1)
    return F.grid_sample(maps[:, None], grid, align_corners=False)[:, 0, 0]


def reference(logits: Tensor, targets: Tensor, points: Tensor) -> Tensor:
    """Σ cross-entropy, Σ p·t and Σ (p + t) over the points, as (M, K, 3)."""
    logits = precise(logits)
    sampled = sample_points(logits.flatten(0, 1), points.flatten(0, 1)).view(points.shape[:3])
    # A few masks at a time, since sampling needs them as floats.
    truth = torch.cat(
        [
            sample_points(masks.view(torch.uint8).to(logits.dtype), where.flatten(1, 2))
            for masks, where in zip(targets.split(4), points.split(4), strict=True)
        ]
    ).view(points.shape[:3])
    probability = sampled.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(sampled, truth, reduction="none")
    return torch.stack(
        [entropy.sum(-1), (probability * truth).sum(-1), probability.sum(-1) + truth.sum(-1)], -1
    )
