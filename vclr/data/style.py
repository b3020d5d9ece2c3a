"""A stylised view that needs no weights: the image repainted in strokes, in other colours."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.functional import gaussian_blur, to_pil_image, to_tensor

from shapefirst.images import read_image
from shapefirst.runtime import default_device

_SIDE = 640  # strokes are sized for this long side, and no larger image is painted


class _Draws:
    """Random numbers that depend on `seed` alone, whatever the device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator, self.device = torch.Generator().manual_seed(seed), device

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * torch.rand((), generator=self.generator).item()

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator).to(self.device)

    def noise(self, channels: int, size: Sequence[int], grain: float) -> Tensor:
        """Smooth noise (channels, H, W) whose blobs are `grain` pixels wide."""
        coarse = self.normal(1, channels, *(math.ceil(side / grain) + 1 for side in size))
        return F.interpolate(coarse, tuple(size), mode="bicubic")[0]


@torch.inference_mode()
def style_view(image: Image.Image, paintings: Sequence[Path] = ()) -> Image.Image:
    """Repaint an RGB `image` at its own size. Outlines stay where they are; texture and colour do not.

    The style is drawn from the pixels, so an image always gets the same one. Its colours are random, or
    have the mean and covariance of one of the `paintings`.
    """
    small = image.copy()
    small.thumbnail((_SIDE, _SIDE))
    draws = _Draws(zlib.crc32(small.tobytes()), default_device())
    pixels = to_tensor(small).to(draws.device)
    size, scale = pixels.shape[1:], max(0.4, max(small.size) / _SIDE)

    flat = _flatten(pixels, max(1, round(scale * draws.uniform(2, 4))))
    bristles = draws.noise(4, size, scale * draws.uniform(2, 5))
    painted = _along(torch.cat([flat, bristles]), _flow(flat, draws), round(scale * draws.uniform(4, 9)))
    strokes = painted[3:] / painted[3:].std().clamp(min=1e-6)
    canvas = _recolour(painted[:3], *_palette(paintings, draws), draws)
    canvas += draws.uniform(0.03, 0.08) * (strokes[:1] + 0.5 * strokes[1:])
    return to_pil_image(canvas.clamp(0, 1).cpu()).resize(image.size, Image.Resampling.BICUBIC)


def _flatten(pixels: Tensor, radius: int) -> Tensor:
    """Kuwahara's filter: each pixel takes the mean of the calmest of the four squares that meet at it."""
    height, width = pixels.shape[1:]
    padded = F.pad(torch.cat([pixels, pixels.square().sum(0, keepdim=True)]), (radius,) * 4, mode="replicate")
    means = F.avg_pool2d(padded, radius + 1, stride=1)
    squares = torch.stack([means[:, y : y + height, x : x + width] for y in (0, radius) for x in (0, radius)])
    variance = squares[:, 3:] - squares[:, :3].square().sum(1, keepdim=True)
    weights = (variance.clamp(min=0) + 1e-4) ** -2
    return (squares[:, :3] * weights).sum(0) / weights.sum(0)


def _flow(pixels: Tensor, draws: _Draws) -> Tensor:
    """Unit vectors (2, H, W) as (x, y) that follow the outlines, and swirl where there are none."""
    padded = F.pad(pixels, (6,) * 4, mode="replicate")
    dx, dy = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
    # Angles are doubled, so that opposite gradients add up.
    doubled = gaussian_blur(torch.stack([(dx * dx - dy * dy).sum(0), 2 * (dx * dy).sum(0)]), [11, 11], 2.5)
    size = pixels.shape[1:]
    doubled = doubled[:, 5:-5, 5:-5] + 1e-3 * draws.noise(2, size, max(size) / draws.uniform(2, 8))
    angle = torch.atan2(doubled[1], doubled[0]) / 2
    return torch.stack([-angle.sin(), angle.cos()])


def _along(maps: Tensor, flow: Tensor, reach: int) -> Tensor:
    """The mean of `maps` (C, H, W) over `reach` pixels to either side along `flow`."""
    height, width = maps.shape[1:]
    grid = F.affine_grid(torch.eye(2, 3).to(maps)[None], [1, 1, height, width], align_corners=False)
    step = flow.permute(1, 2, 0) * flow.new_tensor([2 / width, 2 / height])
    total = torch.zeros_like(maps)
    for offset in range(-reach, reach + 1):
        total += F.grid_sample(maps[None], grid + offset * step, "bilinear", "border", align_corners=False)[0]
    return total / (2 * reach + 1)


def _power(covariance: Tensor, exponent: float) -> Tensor:
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * (values.clamp(min=0) + 1e-3) ** exponent @ vectors.T


def _palette(paintings: Sequence[Path], draws: _Draws) -> tuple[Tensor, Tensor]:
    """The mean (3, 1) of the new colours, and the root (3, 3) of their covariance."""
    if not paintings:
        spread = 0.1 + 0.06 * draws.normal(3, 3)  # the common part keeps light and dark
        return 0.5 + 0.08 * draws.normal(3, 1), _power(
            spread @ spread.T + 0.005 * torch.eye(3).to(spread), 0.5
        )
    painting = read_image(paintings[int(draws.uniform(0, len(paintings)))]).resize((64, 64))
    colours = to_tensor(painting).flatten(1).to(draws.device)
    return colours.mean(1, keepdim=True), _power(colours.cov(), 0.5)


def _recolour(pixels: Tensor, mean: Tensor, root: Tensor, draws: _Draws) -> Tensor:
    """Whiten the colours, turn them at random, and give them the palette's statistics."""
    colours = pixels.flatten(1) - pixels.mean((1, 2))[:, None]
    white = _power(colours @ colours.T / colours.shape[1], -0.5) @ colours
    turn = torch.linalg.qr(draws.normal(3, 3)).Q
    return (mean + root @ turn @ (2 * torch.tanh(white / 2))).view_as(pixels)
