"""From a boundary field and its image to validated line segments, with no wait for the device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.transforms.functional import rgb_to_grayscale

from dinov2_boundary.corners import learned_corners, shi_tomasi
from dinov2_boundary.settings import BoundarySettings
from shared_ops import acontrario_scores, level_lines, render_field, snap_chords, vote_pairs
from shared_ops.tensors import check_shapes, filled


class Segments(NamedTuple):
    """Padded results for B images, in pixels with pixel centres on integers.

    Attributes:
        lines: (B, S, 4) as (x₁, y₁, x₂, y₂), the most meaningful first and zero in the padding.
        counts: (B,) the segments of each image.
        corners: (B, C, 2) as (x, y), with `corner_counts` (B,).
        overflowed: (B,) boolean: there were more candidates or segments than slots, and the best were kept.
    """

    lines: Tensor
    counts: Tensor
    corners: Tensor
    corner_counts: Tensor
    overflowed: Tensor


def find_corners(grey: Tensor, settings: BoundarySettings) -> tuple[Tensor, Tensor]:
    """Padded corners (B, C, 2) in pixels, and their counts (B,), of images (B, H, W) in [0, 1]."""
    if settings.corners == "vit":
        return learned_corners(grey, settings.max_corners, settings.corner_threshold)
    return shi_tomasi(grey, settings.max_corners, settings.corner_quality)


def vote_segments(
    field: Tensor, corners: Tensor, counts: Tensor, settings: BoundarySettings
) -> tuple[Tensor, Tensor, Tensor]:
    """The pairs of `corners` that a field (B, h, w, 4) votes for: (B, S, 4) in pixels, not yet validated.

    Also returns their votes (B, S), and how many pairs (B,) had enough.
    """
    radius = settings.snap_radius or math.inf
    ends = snap_chords(field, settings.to_field(corners), counts, tau=settings.tau, radius=radius)
    pairs, votes, voted = vote_pairs(
        ends, corners.shape[1], min_votes=settings.min_votes, capacity=settings.max_candidates
    )
    return (
        corners.gather(1, pairs.flatten(1)[..., None].expand(-1, -1, 2)).view(*pairs.shape[:2], 4),
        votes,
        voted,
    )


def _evidence(
    field: Tensor, grey: Tensor, candidates: Tensor, settings: BoundarySettings
) -> tuple[Tensor, Tensor]:
    """Orientations as `acontrario_scores` takes them, and the `candidates` in their coordinates."""
    if settings.evidence == "image":
        return level_lines(grey), candidates
    # At the field's own resolution: the test counts each orientation as independent of the others.
    theta = field[..., 1] * (2 * math.pi)
    return torch.stack([-theta.sin(), theta.cos()], -1), settings.to_field(candidates) + 0.5


@torch.no_grad()
def find_segments(field: Tensor, images: Tensor, settings: BoundarySettings) -> Segments:
    """Decode, snap to corners, vote and validate.

    `field` is (B, h, w, 4) in [0, 1], and `images` is RGB (B, 3, H, W) in [0, 1], `settings.stride` times
    as large.
    """
    sizes = check_shapes(field=(field, "B h w 4"), images=(images, "B 3 H W"))
    if (sizes["H"], sizes["W"]) != (sizes["h"] * settings.stride, sizes["w"] * settings.stride):
        raise ValueError(
            f"images {tuple(images.shape)} are not {settings.stride} times field {tuple(field.shape)}"
        )
    grey = rgb_to_grayscale(images.float())[:, 0]
    corners, corner_counts = find_corners(grey, settings)
    candidates, _, voted = vote_segments(field, corners, corner_counts, settings)
    scores = acontrario_scores(
        *_evidence(field, grey, candidates, settings),
        voted,
        width=settings.width,
        tolerance=settings.tolerance,
        probability=settings.probability,
        min_density=settings.min_density,
    )
    passed = (scores >= -math.log10(settings.max_false_alarms)).sum(1)
    best = scores.sort(dim=1, descending=True, stable=True).indices[:, : settings.max_segments]
    lines = candidates.gather(1, best[..., None].expand(-1, -1, 4)) * filled(passed, best.shape[1])[..., None]
    overflowed = (voted > candidates.shape[1]) | (passed > best.shape[1])
    return Segments(lines, passed.clamp(max=best.shape[1]), corners, corner_counts, overflowed)


def render_segments(
    segments: Segments, size: tuple[int, int], tile: int, settings: BoundarySettings
) -> tuple[Tensor, Tensor, Tensor]:
    """`shared_ops.render_field` of `segments`, with `size` (h, w) and `tile` in field pixels."""
    return render_field(settings.to_field(segments.lines), segments.counts, size, tile=tile, tau=settings.tau)
