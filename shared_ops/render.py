"""From segments to a boundary field and its boundary tokens."""

import math

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_integer, check_positive, check_shapes, filled, precise

SLACK = 1e-3  # field pixels: keeps rounding from deciding a tie
MIN_DISTANCE = 0.2  # field pixels: nearer to a segment, float32 angles no longer locate its ends


def render_field(
    segments: Tensor, counts: Tensor, size: tuple[int, int], *, tile: int, tau: float = 5.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Encode at each position p its nearest segment; the first wins a tie.

    With q the nearest point of that segment, the channels are ‖q − p‖ / tau; θ / 2π + ½ for the direction
    θ of q − p; and the angles φ₁ and −φ₂ at p between q and the two ends, in right angles. φ₁ belongs to
    the end that lies towards (−sin θ, cos θ).

    Args:
        segments: (B, S, 4) as (x₁, y₁, x₂, y₂) in field coordinates (positions on integers), padded to S.
        counts: (B,) how many segments each image has.
        size: the field's (h, w), both multiples of `tile`.
        tile: the side of a token, in field pixels.
        tau: the reach of a segment, in field pixels.

    Returns:
        field: (B, h, w, 4) in [0, 1] and float32, zero outside the support.
        support: (B, h, w) boolean: q lies between the ends, from 0.2 field pixels to `tau` away.
        tokens: (B, h / tile, w / tile) boolean: a segment crosses or touches the token.
    """
    check_shapes(segments=(segments, "B S 4"), counts=(counts, "B"))
    check_floating(segments=segments)
    check_integer(counts=counts)
    height, width = size
    check_positive(tau=tau, tile=tile, height=height, width=width)
    if height % tile or width % tile:
        raise ValueError(f"size must be made of whole tiles of {tile}, not {size}")
    if backend_for(segments) == "triton":
        from shared_ops.kernels.render import op

        return op(segments.detach(), counts, height, width, tile, tau)
    return reference(segments.detach(), counts, height, width, tile, tau)


def reference(
    segments: Tensor, counts: Tensor, height: int, width: int, tile: int, tau: float
) -> tuple[Tensor, Tensor, Tensor]:
    x1, y1, x2, y2 = precise(segments)[..., None, None].unbind(2)  # each (B, S, 1, 1)
    length = torch.hypot(x2 - x1, y2 - y1)
    present = filled(counts, segments.shape[1])[..., None, None] & (length > SLACK)
    lines = torch.stack([x1, y1, (x2 - x1) / length, (y2 - y1) / length, length])
    x, y = torch.arange(width).to(length), torch.arange(height).to(length)[:, None]

    best = length.new_full((len(segments), height, width), math.inf)
    nearest = torch.zeros_like(best, dtype=torch.int64)
    for slot in present.any(0).flatten().nonzero().flatten().tolist():
        along, across = _project(lines[:, :, slot], x, y)
        beyond = (along - length[:, slot] / 2).abs_().sub_(length[:, slot] / 2).clamp_(min=0)
        squared = across.square_().addcmul_(beyond, beyond)
        closer = (squared < best - SLACK) & present[:, slot]
        best = torch.where(closer, squared, best)
        nearest.masked_fill_(closer, slot)

    chosen = best.new_zeros(5, *best.shape)
    if segments.shape[1]:
        chosen = lines.flatten(2).gather(2, nearest.flatten(1).expand(5, -1, -1)).view(chosen.shape)
    field, support = _encode(chosen, x, y, tau)
    support &= best.isfinite()

    # A segment misses a square only if x, y or its own normal separates them.
    centre_x, centre_y, half = x[::tile] + (tile - 1) / 2, y[::tile] + (tile - 1) / 2, tile / 2 + SLACK
    touches = _project(lines, centre_x, centre_y)[1].abs() <= half * (lines[2].abs() + lines[3].abs())
    touches &= (2 * centre_x - x1 - x2).abs() <= (x2 - x1).abs() + 2 * half
    touches &= (2 * centre_y - y1 - y2).abs() <= (y2 - y1).abs() + 2 * half
    return torch.where(support[..., None], field, 0), support, (touches & present).any(1)


def _project(lines: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates of (x, y) along and across `lines`, measured from their first ends."""
    x1, y1, dx, dy, _ = lines
    return (x - x1) * dx + (y - y1) * dy, (y - y1) * dx - (x - x1) * dy


def _encode(lines: Tensor, x: Tensor, y: Tensor, tau: float) -> tuple[Tensor, Tensor]:
    _, _, dx, dy, length = lines
    along, across = _project(lines, x, y)
    distance, side, rest = across.abs(), across.sign(), length - along
    support = (distance > MIN_DISTANCE) & (distance <= tau) & (along > SLACK) & (rest > SLACK)
    channels = [
        distance / tau,
        torch.atan2(-side * dx, side * dy) / (2 * math.pi) + 0.5,
        torch.atan2(torch.where(across > 0, rest, along), distance) / (math.pi / 2),
        torch.atan2(torch.where(across > 0, along, rest), distance) / (math.pi / 2),
    ]
    return torch.stack(channels, -1), support
