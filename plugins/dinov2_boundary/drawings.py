"""Rendered scenes of overlapping flat shapes, with the line segments that are visible in them."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

_FINE = 3  # samples a pixel, each way
_MIN_LENGTH, _MIN_CONTRAST = 4.0, 10.0  # of a segment that counts as visible: pixels, and grey levels
_CHORD = 14  # pixels: a curve is labelled as a chain of segments of about this length


class Drawing(NamedTuple):
    """A uint8 RGB `image` (H, H, 3) and its `lines` (S, 4): (x₁, y₁, x₂, y₂), pixel centres on integers."""

    image: np.ndarray
    lines: np.ndarray


def _outline(random: np.random.Generator, size: int, curves: bool) -> tuple[np.ndarray, np.ndarray]:
    """A shape's vertices (n, 2) as they are labelled, and as they are drawn."""
    radii = np.exp(random.uniform(np.log(9), np.log(0.55 * size))) * np.array([1, random.uniform(0.4, 1)])
    kind = random.choice(["box", "polygon", "bar", "curve"][: 3 + curves])
    if kind == "curve":
        count = max(5, round(np.pi * radii.sum() / _CHORD))
        angles = np.linspace(0, 2 * np.pi, 4 * count, endpoint=False) + random.uniform(0, 7)
    elif kind == "polygon":
        count = int(random.integers(3, 7))
        angles = (np.arange(count) + random.uniform(-0.3, 0.3, count)) * 2 * np.pi / count
    else:
        angles = np.pi / 4 + np.arange(4) * np.pi / 2
        radii[1] = random.uniform(1.2, 4) if kind == "bar" else radii[1]
    # Built things are mostly upright.
    turn = (
        random.uniform(0, np.pi)
        if random.random() < 0.6
        else random.integers(2) * np.pi / 2 + random.normal(0, 0.06)
    )
    points = radii[0] * np.cos(angles) + 1j * radii[1] * np.sin(angles)
    points = (points + random.normal(0, 0.15) * points.imag) * np.exp(1j * turn)
    drawn = np.stack([points.real, points.imag], 1) + random.uniform(0, size, 2)
    return drawn[::4] if kind == "curve" else drawn, drawn


def _paint(owner: np.ndarray, count: int, random: np.random.Generator, texture: float) -> np.ndarray:
    """Each shape in its own colour, with a slope of light and perhaps a texture."""
    side = len(owner)
    y, x = np.mgrid[-0.5 : 0.5 : side * 1j, -0.5 : 0.5 : side * 1j].astype(np.float32)
    colours = (random.uniform(20, 235, (count, 1)) + random.normal(0, 25, (count, 3))).astype(np.float32)
    slopes = random.normal(0, 25, (2, count)).astype(np.float32)
    light = slopes[0][owner] * x + slopes[1][owner] * y
    for _ in range(2 if texture else 0):
        cells = [max(2, int(side / _FINE / np.exp(random.uniform(0.3, 2)))) for _ in range(2)]
        grain = Image.fromarray(random.standard_normal(cells, np.float32)).resize(
            (side, side), Image.Resampling.BICUBIC
        )
        light += (random.exponential(texture, count) * (random.random(count) < 0.4))[owner] * np.asarray(
            grain
        )
    return np.asarray(
        Image.fromarray((colours[owner] + light[..., None]).clip(0, 255).astype(np.uint8)).reduce(_FINE)
    )


def _visible(
    start: np.ndarray, end: np.ndarray, index: int, owner: np.ndarray, grey: np.ndarray
) -> list[np.ndarray]:
    """The parts of an edge of shape `index` that are in the image, under no later shape, with contrast."""
    length = np.hypot(*(end - start))
    points = np.linspace(start, end, int(2 * length) + 2)
    cells = np.floor((points + 0.5) * _FINE).astype(int)
    seen = np.asarray(((cells >= 0) & (cells < len(owner))).all(1))
    seen[seen] = owner[cells[seen, 1], cells[seen, 0]] <= index
    across = 1.2 * np.array([start[1] - end[1], end[0] - start[0]]) / max(length, 1e-6)
    parts = []
    for first, last in np.flatnonzero(np.diff(seen, prepend=False, append=False)).reshape(-1, 2):
        run = points[first:last]
        sides = [(run + sign * across).round().astype(int).clip(0, len(grey) - 1) for sign in (1, -1)]
        contrast = abs((grey[sides[0][:, 1], sides[0][:, 0]] - grey[sides[1][:, 1], sides[1][:, 0]]).mean())
        if np.hypot(*(run[-1] - run[0])) >= _MIN_LENGTH and contrast >= _MIN_CONTRAST:
            parts.append(np.concatenate([run[0], run[-1]]))
    return parts


def draw_scene(
    random: np.random.Generator, size: int, shapes: int, *, curves: bool = True, texture: float = 12.0
) -> Drawing:
    """A `size` × `size` picture of `shapes` boxes, polygons, bars and `curves`, as a camera would blur it.

    `texture` is the typical deviation, in grey levels, of the surfaces that have one.
    """
    return draw_outlines(random, size, [_outline(random, size, curves) for _ in range(shapes)], texture)


def draw_outlines(
    random: np.random.Generator, size: int, outlines: list[tuple[np.ndarray, np.ndarray]], texture: float
) -> Drawing:
    """The same for up to 255 given shapes, back to front: vertices (n, 2) as labelled, and as drawn."""
    canvas = Image.new("L", (size * _FINE,) * 2)
    for index, (_, drawn) in enumerate(outlines, 1):
        ImageDraw.Draw(canvas).polygon(((drawn + 0.5) * _FINE).ravel().tolist(), fill=index)
    owner = np.asarray(canvas)
    sharp = _paint(owner, len(outlines) + 1, random, texture).astype(np.float32)
    grey = sharp @ np.array([0.299, 0.587, 0.114], np.float32)
    lines = [
        part
        for index, (corners, _) in enumerate(outlines, 1)
        for start, end in zip(corners, np.roll(corners, -1, 0), strict=True)
        for part in _visible(start, end, index, owner, grey)
    ]
    blur = random.uniform(0.4, 1.3)
    image = ndimage.gaussian_filter(sharp, (blur, blur, 0)) + random.normal(
        0, random.uniform(0, 2.5), sharp.shape
    )
    return Drawing(image.clip(0, 255).round().astype(np.uint8), np.array(lines).reshape(-1, 4))
