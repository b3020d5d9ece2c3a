"""The a-contrario test: could chance explain how well the level lines follow a segment?"""

import math

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_integer, check_positive, check_shapes, filled, precise

SLACK = 1e-3  # pixels: a point on a rectangle's edge is inside, whatever the rounding
TAIL_PRECISION = 1e-8  # terms of the binomial tail below this share of the first are left out


def acontrario_scores(
    directions: Tensor,
    segments: Tensor,
    counts: Tensor,
    *,
    width: float = 3.0,
    tolerance: float = math.pi / 16,
    probability: float = 1 / 16,
    min_density: float = 0.5,
) -> Tensor:
    """−log₁₀ of each segment's number of false alarms, with (H·W)^2.5 tests. Zero or more passes ε = 1.

    Args:
        directions: (B, H, W, 2) unit vectors or zeros, placed as `level_lines` places them.
        segments: (B, S, 4) as (x₁, y₁, x₂, y₂) in pixels, with pixel centres on integers, padded to S.
        counts: (B,) how many segments each image has.
        width: in pixels, of the rectangle around a segment whose directions are counted.
        tolerance: in radians, modulo π, within which a direction is aligned.
        probability: that a direction is aligned by chance.
        min_density: the share of aligned directions that a segment needs. It must exceed `probability`.

    Returns:
        (B, S) in float32; −inf for padding, and for segments below `min_density` or without length.
    """
    check_shapes(directions=(directions, "B H W 2"), segments=(segments, "B S 4"), counts=(counts, "B"))
    check_floating(directions=directions, segments=segments)
    check_integer(counts=counts)
    check_positive(width=width, tolerance=tolerance, probability=probability)
    if not probability < min_density <= 1:
        raise ValueError(
            f"min_density must lie above probability ({probability}) and up to 1, not {min_density}"
        )
    if tolerance >= math.pi / 2:
        raise ValueError(f"tolerance must be below π/2 radians, not {tolerance}")
    tensors = directions.detach(), segments.detach(), counts
    if backend_for(directions) == "triton":
        from shared_ops.kernels.acontrario import op

        log_tail = op(*tensors, width, math.cos(tolerance), probability, min_density)
    else:
        log_tail = reference(*tensors, width, math.cos(tolerance), probability, min_density)
    return log_tail / -math.log(10) - 2.5 * math.log10(max(1, directions.shape[1] * directions.shape[2]))


def thickness(width: float) -> int:
    """The most pixels of one row or column, whichever is shorter, that a rectangle of `width` can cover."""
    return int((width + 2 * SLACK) * math.sqrt(2)) + 1


def reference(
    directions: Tensor,
    segments: Tensor,
    counts: Tensor,
    width: float,
    min_cosine: float,
    probability: float,
    min_density: float,
) -> Tensor:
    """The natural log of the binomial tail (B, S), +inf where a segment is rejected before it."""
    segments = precise(segments)
    length = (segments[..., 2:] - segments[..., :2]).norm(dim=-1)
    image, slot = (
        (filled(counts, segments.shape[1]) & (length > SLACK) & length.isfinite()).nonzero().unbind(1)
    )
    total, aligned = _count(precise(directions), image, segments[image, slot], width, min_cosine)
    dense = (total > 0) & (aligned >= min_density * total)
    log_tail = torch.full_like(length, math.inf)
    log_tail[image[dense], slot[dense]] = _log_tail(total[dense], aligned[dense], probability).to(length)
    return log_tail


def _count(
    directions: Tensor, image: Tensor, segments: Tensor, width: float, min_cosine: float
) -> tuple[Tensor, Tensor]:
    """The points in each rectangle, and the aligned ones, by walking along its longer axis (u, not v)."""
    _, rows, columns, _ = directions.shape
    x1, y1, x2, y2 = (segments - 0.5).unbind(1)
    steep = (y2 - y1).abs() > (x2 - x1).abs()
    u1, v1, u2, v2 = torch.where(steep, torch.stack([y1, x1, y2, x2]), torch.stack([x1, y1, x2, y2]))
    length = torch.hypot(u2 - u1, v2 - v1)
    du, dv, half = (u2 - u1) / length, (v2 - v1) / length, width / 2 + SLACK
    first = (torch.minimum(u1, u2) - half).ceil().clamp(min=0)
    last = torch.minimum((torch.maximum(u1, u2) + half).floor(), torch.where(steep, rows, columns) - 1)
    steps = (last - first + 1).clamp(min=0).long()

    owner = torch.repeat_interleave(steps)
    u = first[owner] + (torch.arange(len(owner), device=owner.device) - (steps.cumsum(0) - steps)[owner])
    u1, v1, du, dv, length, steep, image = (part[owner] for part in (u1, v1, du, dv, length, steep, image))
    lowest = (v1 + (u - u1) * dv / du - half / du.abs()).ceil()
    v = lowest + torch.arange(thickness(width), device=owner.device)[:, None]
    along, across = (u - u1) * du + (v - v1) * dv, (v - v1) * du - (u - u1) * dv
    inside = (along >= -SLACK) & (along <= length + SLACK) & (across.abs() <= half)
    inside &= (v >= 0) & (v < torch.where(steep, columns, rows))

    place = u.long() * torch.where(steep, columns, 1) + v.long() * torch.where(steep, 1, columns)
    seen = directions.reshape(-1, 2).index_select(0, ((image * rows * columns + place) * inside).flatten())
    seen_x, seen_y = seen.T.reshape(2, *inside.shape)
    cosine = seen_x * torch.where(steep, dv, du) + seen_y * torch.where(steep, du, dv)
    total = torch.zeros_like(steps).index_add_(0, owner, inside.sum(0))
    return total, torch.zeros_like(steps).index_add_(0, owner, (inside & (cosine.abs() >= min_cosine)).sum(0))


def _log_tail(total: Tensor, aligned: Tensor, probability: float) -> Tensor:
    n, k = total.double(), aligned.double()
    first = (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
    first += k * math.log(probability) + (n - k) * math.log1p(-probability)
    term, terms = torch.ones_like(n), torch.ones_like(n)
    while (term > TAIL_PRECISION).any():
        term = term * (n - k).clamp(min=0) / (k + 1) * (probability / (1 - probability))
        terms, k = terms + term, k + 1
    return first + terms.log()
