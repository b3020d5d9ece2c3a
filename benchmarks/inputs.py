"""Random inputs that look like a training step's. All draws come from torch's CPU generator."""

import torch
from torch import Tensor
from torch.nn import functional as F


def boxes(*shape: int) -> Tensor:
    """(cx, cy, w, h) boxes inside the unit square."""
    size = 0.02 + 0.5 * torch.rand(*shape, 2)
    return torch.cat([size / 2 + (1 - size) * torch.rand(*shape, 2), size], -1)


def counts(batch: int, capacity: int) -> Tensor:
    """Ragged lengths that fall from `capacity` to a quarter of it, or to 0 with three images or more."""
    return torch.linspace(capacity, capacity // 4 if batch < 3 else 0, batch).round().long()


def blobs(count: int, height: int, width: int) -> Tensor:
    """Boolean ellipses (count, height, width)."""
    x, y, w, h = boxes(count).T[..., None, None]
    across, down = (torch.arange(width) + 0.5) / width, (torch.arange(height)[:, None] + 0.5) / height
    return ((across - x) / w) ** 2 + ((down - y) / h) ** 2 < 0.25


def drawings(batch: int, height: int, width: int) -> Tensor:
    """Grey images (batch, height, width) of overlapping turned rectangles, with slight noise."""
    images = torch.zeros(min(batch, 8), height, width)
    across, down = torch.arange(width) / width, torch.arange(height)[:, None] / height
    for _ in range(24):
        x, y, w, h = boxes(len(images)).T[..., None, None]
        angle, shade = torch.rand(2, len(images), 1, 1)
        u = (across - x) * (3 * angle).cos() + (down - y) * (3 * angle).sin()
        v = (down - y) * (3 * angle).cos() - (across - x) * (3 * angle).sin()
        inside = torch.minimum(w / 2 - u.abs(), h / 2 - v.abs()) * height / 2 + 0.5
        images = images.lerp(shade, inside.clamp(0, 1))
    return (images[torch.arange(batch) % 8] + 0.004 * torch.randn(batch, height, width)).clamp(0, 1)


def segments(batch: int, count: int, height: int, width: int, length: float) -> Tensor:
    """Segments (batch, count, 4) of about `length` pixels; some leave the image."""
    start = torch.rand(batch, count, 2) * torch.tensor([width, height])
    return torch.cat([start, start + 0.8 * length * torch.randn(batch, count, 2)], -1)


def attention(
    batch: int, levels: list[tuple[int, int]], queries: int | None, heads: int, depth: int, points: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Arguments of deformable attention. With `queries` None, each token samples around itself."""
    shapes = torch.tensor(levels)
    if queries is None:
        axes = [[(torch.arange(side) + 0.5) / side for side in reversed(level)] for level in levels]
        centres = torch.cat(
            [torch.stack(torch.meshgrid(*pair, indexing="xy"), -1).flatten(0, 1) for pair in axes]
        )
    else:
        centres = torch.rand(queries, 2)
    grid = (batch, len(centres), heads, len(levels), points)
    locations = centres[:, None, None, None] + 2 * torch.randn(*grid, 2) / shapes.flip(1)[:, None]
    # The gradient jumps at pixel centres, where rounding would decide it, so points keep clear of them.
    pixels = locations * shapes.flip(1)[:, None] - 0.5
    locations = (pixels.floor() + (pixels - pixels.floor()).clamp(0.01, 0.99) + 0.5) / shapes.flip(1)[:, None]
    weights = F.softmax(torch.randn(grid).flatten(3), 3).view(grid)
    return torch.randn(batch, int(shapes.prod(1).sum()), heads, depth), shapes, locations, weights
