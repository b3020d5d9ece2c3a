"""From a boundary field to chords, and from chords to corner pairs.

Field positions lie on integer coordinates, x to the right and y down. `render_field` gives the encoding.
"""

import math

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_integer, check_positive, check_shapes, filled, precise

MAX_PHI = 1 - 1e-6  # of a right angle: keeps the tangent finite and of the right sign
_CHUNK = 1 << 19  # distances held at once on a CPU


def decode_chords(field: Tensor, *, tau: float = 5.0) -> Tensor:
    """The segment that each position of a field (B, h, w, 4) proposes.

    Returns:
        (B, h, w, 4) as (x₁, y₁, x₂, y₂) in field coordinates, clamped to the field's outer edges.
    """
    sizes = check_shapes(field=(field, "B h w 4"))
    check_floating(field=field)
    check_positive(tau=tau)
    field = precise(field)
    x = torch.arange(sizes["w"], device=field.device)
    y = torch.arange(sizes["h"], device=field.device)[:, None]
    distance, theta = field[..., 0] * tau, (field[..., 1] - 0.5) * (2 * math.pi)
    dx, dy = distance * theta.cos(), distance * theta.sin()
    ends = []
    for channel, sign in ((2, 1), (3, -1)):
        slope = sign * (field[..., channel].clamp(max=MAX_PHI) * (math.pi / 2)).tan()
        ends.append((x + dx - slope * dy).clamp(-0.5, sizes["w"] - 0.5))
        ends.append((y + dy + slope * dx).clamp(-0.5, sizes["h"] - 0.5))
    return torch.stack(ends, -1)


def snap_chords(
    field: Tensor, corners: Tensor, counts: Tensor, *, tau: float = 5.0, radius: float = math.inf
) -> Tensor:
    """Decode each position's chord and attach both of its ends to their nearest corners.

    Memory is linear in the number of chords.

    Args:
        field: (B, h, w, 4) in [0, 1].
        corners: (B, C, 2) as (x, y) in field coordinates, padded to C.
        counts: (B,) how many corners each image has.
        tau: the distance, in field pixels, that d = 1 stands for.
        radius: in field pixels. An end with no corner nearer than this gets none.

    Returns:
        (B, h·w, 2) int32 corner indices, −1 for none. The first of equally near corners wins.
    """
    check_shapes(field=(field, "B h w 4"), corners=(corners, "B C 2"), counts=(counts, "B"))
    check_floating(field=field, corners=corners)
    check_integer(counts=counts)
    check_positive(tau=tau, radius=radius)
    if backend_for(field) == "triton":
        from shared_ops.kernels.chords import op

        return op(field.detach(), corners.detach(), counts, tau, radius)
    return reference(field.detach(), corners.detach(), counts, tau, radius)


def reference(field: Tensor, corners: Tensor, counts: Tensor, tau: float, radius: float) -> Tensor:
    ends = decode_chords(field, tau=tau).unflatten(3, (2, 2)).flatten(1, 3)
    nearest = torch.full(ends.shape[:2], -1, dtype=torch.int32, device=field.device)
    if corners.numel():
        present = filled(counts, corners.shape[1])[..., None]
        x, y = torch.where(present, precise(corners), math.inf).permute(2, 0, 1).contiguous()[:, :, None]
        step = max(1, _CHUNK * (128 if field.is_cuda else 1) // x.numel())
        for some, result in zip(ends.split(step, 1), nearest.split(step, 1), strict=True):
            across, down = x - some[..., :1], y - some[..., 1:]
            squared, index = across.square_().addcmul_(down, down).min(-1)
            result.copy_(torch.where(squared < radius * radius, index, -1))
    return nearest.unflatten(1, (field.shape[1] * field.shape[2], 2))
