"""The four distortions of the paper's appendix C, made without texture files.

Each maps RGB (3, H, W) in [0, 1] and a strength in (0, 1] to the same, with draws from `random`.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

Distortion = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def contrast(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Shrink each channel towards its mean, to between 0.4 and 0.05 of its contrast."""
    mean = pixels.mean((1, 2), keepdims=True)
    return mean + (pixels - mean) * 0.4 * 0.125 ** ((5 * strength - 1) / 4)


def gaussian_noise(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Add noise whose deviation grows from 0.08 to 0.38."""
    return (pixels + random.normal(0, 0.08 * 4.75 ** ((5 * strength - 1) / 4), pixels.shape)).clip(0, 1)


def _streaks(
    size: tuple[int, ...], density: float, length: float, angle: float, random: np.random.Generator
) -> np.ndarray:
    """Strokes (H, W) in [0, 1] from `density` of the pixels, about `angle` radians from straight down."""
    count = random.binomial(size[0] * size[1], density)
    starts, turns = (
        random.random((2, count, 1)) * np.array(size)[:, None, None],
        random.normal(angle, 0.1, (count, 1)),
    )
    along = np.linspace(0, 1, int(1.5 * length) + 2) * random.uniform(0.3, 1, (count, 1)) * length
    rows, columns = (starts + along * np.array([np.cos(turns), np.sin(turns)])).astype(int)
    canvas = np.zeros(size)
    canvas[rows % size[0], columns % size[1]] = random.uniform(0.5, 1, (count, 1))
    return canvas


def snow(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Whiten the scene, and add flakes that all fall one way."""
    scale = max(pixels.shape[1:]) / 640
    flakes = _streaks(
        pixels.shape[1:],
        0.004 * strength / scale,
        scale * (8 + 12 * strength),
        random.uniform(-0.8, 0.8),
        random,
    )
    haze = 0.1 + 0.35 * strength
    return ((1 - haze) * pixels + haze + 2 * ndimage.gaussian_filter(flakes, max(0.5, scale))).clip(0, 1)


def frost(pixels: np.ndarray, strength: float, random: np.random.Generator) -> np.ndarray:
    """Look through a pane with patches of bluish needles, which grow in six directions."""
    size, scale = pixels.shape[1:], max(pixels.shape[1:]) / 640
    first = random.uniform(0, np.pi)
    needles = sum(
        _streaks(size, 0.002 / scale, 40 * scale, first + turn * np.pi / 6, random) for turn in range(6)
    )
    cover = ndimage.gaussian_filter(random.normal(size=size), 30 * scale)
    cover = 1 / (1 + np.exp(-2 * (cover - cover.mean()) / max(cover.std(), 1e-9)))
    ice = (0.3 + 0.4 * cover + cover * ndimage.gaussian_filter(needles, 0.6)).clip(0, 1)
    tint = np.array([0.8, 0.9, 1.0])[:, None, None]
    return ((1 - 0.45 * strength) * pixels + (0.3 + 0.5 * strength) * tint * ice).clip(0, 1)


DISTORTIONS: dict[str, Distortion] = {
    "contrast": contrast,
    "gaussian noise": gaussian_noise,
    "snow": snow,
    "frost": frost,
}


def distort(image: np.ndarray, name: str, severity: int, seed: int) -> np.ndarray:
    """A uint8 RGB `image` (H, W, 3) under one of `DISTORTIONS`, at a `severity` from 1 to 5."""
    changed = DISTORTIONS[name](image.transpose(2, 0, 1) / 255, severity / 5, np.random.default_rng(seed))
    return (255 * changed).round().astype(np.uint8).transpose(1, 2, 0)
