"""Rendered RGB-D frames: the planes of a room and flat objects, all papered with parts of photos."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 288, 216


def _paper(photos: Sequence[Image.Image], random: np.random.Generator) -> np.ndarray:
    """RGB (H, W, 3): a part of a photo, faded by any amount towards one of its colours."""
    photo = photos[int(random.integers(len(photos)))]
    extent = np.array(photo.size) * random.uniform(0.05, 0.5)
    corner = random.random(2) * (photo.size - extent)
    part = np.asarray(photo.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR, (*corner, *(corner + extent))))
    contrast = random.random() ** 2
    return contrast * part + (1 - contrast) * part[HEIGHT // 2, WIDTH // 2]


def draw_room(photos: Sequence[Image.Image], random: np.random.Generator) -> tuple[Image.Image, np.ndarray]:
    """A picture, and its depth (H, W) in metres."""
    y, x = (np.indices((HEIGHT, WIDTH)) - [[[HEIGHT / 2]], [[WIDTH / 2]]]) / WIDTH
    # On a plane, inverse depth is linear in the pixel. Inside a room, the nearest plane is seen.
    planes = [1 + random.normal(0, 0.4) * x + random.normal(0, 0.2) * y]
    for chance, turn in (
        (0.85, np.pi / 2),
        (0.35, 0),
        (0.35, np.pi),
        (0.1, -np.pi / 2),
    ):  # floor, walls, ceiling
        if random.random() < chance:
            turn += random.normal(0, 0.2)
            planes.append(
                1 + random.uniform(1, 5) * (np.cos(turn) * x + np.sin(turn) * y - random.uniform(-0.2, 0.3))
            )
    inverse = np.max(planes, 0).clip(0.2)
    colour = np.choose(np.argmax(planes, 0)[..., None], [_paper(photos, random) for _ in planes])
    for _ in range(random.integers(2, 12)):
        centre, radii = (
            random.random(2) * [WIDTH, HEIGHT],
            np.exp(random.uniform(2, 4.3) + random.normal(0, 0.4, 2)),
        )
        sides = random.choice([4, 4, 5, 16])
        angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides + random.normal(0, 0.15)
        outline = centre + radii * np.stack([np.cos(angles), np.sin(angles)], 1)
        ImageDraw.Draw(shape := Image.new("1", (WIDTH, HEIGHT))).polygon(outline.ravel().tolist(), fill=1)
        # It stands on whatever lies behind its foot, or a little before that.
        foot = int(min(outline[:, 1].max(), HEIGHT - 1)), int(centre[0])
        tilt = random.normal(0, 0.5) * (x - x[foot]) + random.normal(0, 0.3) * (y - y[foot])
        plane = inverse[foot] * (1 + random.exponential(0.12) + tilt)
        seen = np.asarray(shape) & (plane > inverse)
        inverse[seen], colour[seen] = plane[seen], _paper(photos, random)[seen]
    return Image.fromarray(colour.astype(np.uint8)), random.uniform(1.5, 5) / inverse
