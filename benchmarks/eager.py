"""The boundary ops as one would first write them, with none of shared_ops' code.

No host has these ops, so this is their baseline in the benchmarks and their oracle in the tests.
"""

import math

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

TAU = 5.0
TIE = 1e-3  # the margin by which the ops settle points on an edge, and equally near segments


def level_lines(grey: Tensor) -> Tensor:
    stencils = grey.new_tensor([[[[-1, 1], [-1, 1]]], [[[-1, -1], [1, 1]]]]) / 2
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        dx, dy = F.conv2d(grey[:, None], stencils).unbind(1)
    angle, defined = torch.atan2(dx, -dy), torch.hypot(dx, dy) * 255 > 2 / math.sin(math.radians(22.5))
    return F.pad(torch.stack([angle.cos(), angle.sin()], -1) * defined[..., None], (0, 0, 0, 1, 0, 1))


def _centres(logits: Tensor) -> Tensor:
    return (torch.arange(logits.shape[2], device=logits.device) + 0.5) / logits.shape[2]


def read_field(logits: Tensor, center: Tensor, temperature: float) -> Tensor:
    probability, centres = ((logits.float() - center) / temperature).softmax(-1), _centres(logits)
    values = probability @ centres
    turns = (
        probability[:, 1] @ (2 * math.pi * centres).sin(),
        probability[:, 1] @ (2 * math.pi * centres).cos(),
    )
    values[:, 1] = torch.atan2(*turns) / (2 * math.pi) % 1
    return values


def soft_bin_cross_entropy(logits: Tensor, values: Tensor, temperature: float) -> Tensor:
    offset = _centres(logits) - values[..., None]
    offset[:, 1] = (offset[:, 1] + 0.5) % 1 - 0.5
    labels = (-((offset * logits.shape[2]) ** 2) / 2).softmax(-1)
    entropy = F.cross_entropy(
        logits.flatten(0, 1).float() / temperature, labels.flatten(0, 1), reduction="none"
    )
    return entropy.view(-1, 4).sum(1)


def _positions(height: int, width: int, like: Tensor) -> Tensor:
    return torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1).to(like)


def snap_chords(field: Tensor, corners: Tensor, counts: Tensor) -> Tensor:
    """A full matrix of distances for each image."""
    batch, height, width, _ = field.shape
    d, theta, *phi = field.flatten(1, 2).unbind(-1)
    normal = torch.stack([(theta * 2 * math.pi - math.pi).cos(), (theta * 2 * math.pi - math.pi).sin()], -1)
    tangent = torch.stack([-normal[..., 1], normal[..., 0]], -1)
    slopes = torch.stack([(phi[0] * math.pi / 2).tan(), -(phi[1] * math.pi / 2).tan()], -1)[..., None]
    ends = _positions(height, width, field)[:, None] + TAU * d[..., None, None] * (
        normal[:, :, None] + slopes * tangent[:, :, None]
    )
    ends = torch.minimum(ends.clamp(min=-0.5), field.new_tensor([width, height]) - 0.5)
    nearest = torch.full((batch, height * width, 2), -1, dtype=torch.int32, device=field.device)
    for image, count in enumerate(counts.tolist()):
        if count:
            x, y = corners[image, :count].T
            nearest[image] = ((ends[image, ..., :1] - x) ** 2 + (ends[image, ..., 1:] - y) ** 2).argmin(-1)
    return nearest


def vote_pairs(ends: Tensor, num_corners: int, capacity: int) -> tuple[Tensor, Tensor, Tensor]:
    """`torch.unique` for each image."""
    listed = torch.zeros(len(ends), min(capacity, ends.shape[1]), 3, dtype=torch.int64, device=ends.device)
    found = []
    for result, (low, high) in zip(listed, ends.long().sort(-1).values.mT, strict=True):
        pair, votes = (low * num_corners + high)[(low >= 0) & (low != high)].unique(return_counts=True)
        found.append(int((votes >= 2).sum()))
        best = votes.sort(descending=True, stable=True).indices[: min(found[-1], capacity)]
        result[: len(best)] = torch.stack(
            [pair[best] // num_corners, pair[best] % num_corners, votes[best]], 1
        )
    return listed[..., :2], listed[..., 2], listed.new_tensor(found)


def acontrario_scores(directions: Tensor, segments: Tensor, counts: Tensor) -> Tensor:
    """NumPy over each candidate's bounding box, then SciPy's binomial tail."""
    _, height, width, _ = directions.shape
    field, lines = directions.cpu().numpy(), segments.double().cpu().numpy() - 0.5
    total, aligned = np.zeros((2, *segments.shape[:2]))
    for image, count in enumerate(counts.tolist()):
        for slot, (x1, y1, x2, y2) in enumerate(lines[image, :count].tolist()):
            length = math.hypot(x2 - x1, y2 - y1)
            dx, dy = (x2 - x1) / length, (y2 - y1) / length
            x = np.arange(max(0, int(min(x1, x2)) - 2), min(width, int(max(x1, x2)) + 3))
            y = np.arange(max(0, int(min(y1, y2)) - 2), min(height, int(max(y1, y2)) + 3))[:, None]
            along, across = (x - x1) * dx + (y - y1) * dy, (y - y1) * dx - (x - x1) * dy
            seen = field[image, y, x][
                (abs(along - length / 2) <= length / 2 + TIE) & (abs(across) <= 1.5 + TIE)
            ]
            total[image, slot], aligned[image, slot] = (
                len(seen),
                (abs(seen @ (dx, dy)) >= math.cos(math.pi / 16)).sum(),
            )
    dense, scores = (total > 0) & (aligned >= total / 2), np.full(total.shape, -np.inf)
    # The logarithms are summed, because a long segment's tail is below the smallest float.
    tails = [
        np.logaddexp.reduce(binom.logpmf(np.arange(k, n + 1), n, 1 / 16))
        for k, n in zip(aligned[dense], total[dense], strict=True)
    ]
    scores[dense] = -np.array(tails) / math.log(10) - 2.5 * math.log10(height * width)
    return torch.from_numpy(scores).to(segments)


def render_field(
    segments: Tensor, counts: Tensor, size: tuple[int, int], tile: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Every position against every segment, image by image. Tokens are found by clipping the segments."""
    points = _positions(*size, segments)
    field = segments.new_zeros(len(segments), len(points), 4)
    support = torch.zeros_like(field[..., 0], dtype=torch.bool)
    corner = _positions(size[0] // tile, size[1] // tile, segments)[:, None] * tile - 0.5
    tokens = support.new_zeros(len(segments), len(corner))
    for image, count in enumerate(counts.tolist()):
        if not count:
            continue
        start, end = segments[image, :count].split(2, 1)
        step = end - start
        along = ((points[:, None] - start) * step).sum(-1) / step.square().sum(-1)
        to_foot = start + along.clamp(0, 1)[..., None] * step - points[:, None]
        squared = to_foot.square().sum(-1)
        nearest = (squared <= squared.amin(1, keepdim=True) + TIE).byte().argmax(1)
        chosen = torch.arange(len(points), device=points.device), nearest
        distance, normal = squared[chosen].sqrt(), F.normalize(to_foot[chosen], dim=1)
        reaches = torch.stack([start[nearest], end[nearest]], 1) - points[:, None]
        sideways = normal[:, :1] * reaches[..., 1] - normal[:, 1:] * reaches[..., 0]
        phi = torch.atan2(sideways, distance[:, None]) / (math.pi / 2)
        theta = torch.atan2(normal[:, 1], normal[:, 0]) / (2 * math.pi) + 0.5
        between = (along[chosen] - 0.5).abs() < 0.5 - TIE / step.norm(dim=1)[nearest]
        support[image] = between & (distance > 0.2) & (distance <= TAU)
        field[image] = (
            torch.stack([distance / TAU, theta, phi.amax(1), -phi.amin(1)], 1) * support[image, :, None]
        )
        crossings = torch.stack([corner - TIE - start, corner + tile + TIE - start]) / step
        enter, leave = crossings.amin(0).amax(-1).clamp(min=0), crossings.amax(0).amin(-1).clamp(max=1)
        tokens[image] = (enter <= leave).any(1)
    return (
        field.unflatten(1, size),
        support.unflatten(1, size),
        tokens.unflatten(1, (size[0] // tile, size[1] // tile)),
    )


def prototype_cross_entropy(
    features: Tensor,
    prototypes: Tensor,
    teacher_features: Tensor,
    teacher_prototypes: Tensor,
    center: Tensor,
    weights: Tensor,
) -> Tensor:
    labels = (((teacher_features @ teacher_prototypes.T).float() - center) / 0.07).softmax(1)
    return weights @ F.cross_entropy((features @ prototypes.T).float() / 0.1, labels, reduction="none")
