"""A small ray tracer of CLEVR-like scenes, with true depth and masks.

The floor is z = 0, and lengths are in metres.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

SHAPES = ("cube", "sphere", "cylinder")
MATERIALS = ("metal", "rubber")
COLOURS = {
    "red": (173, 35, 35),
    "blue": (42, 75, 215),
    "green": (29, 105, 20),
    "brown": (129, 74, 25),
    "purple": (129, 38, 192),
    "cyan": (41, 208, 208),
    "yellow": (255, 238, 51),
    "grey": (87, 87, 87),
}
CAMERA = np.array([0.0, -8.5, 7.0])  # it looks at the origin
HALF_VIEW = 0.36  # the tangent of half the field of view
_LIGHT = np.array([-0.45, -0.4, 0.8]) / np.linalg.norm([-0.45, -0.4, 0.8])
_FLOOR = np.full(3, 0.3)


@dataclass(frozen=True)
class Solid:
    """An object that stands at (x, y), 2·`radius` wide and high, and turned by `angle` radians."""

    shape: str
    colour: str
    material: str
    x: float
    y: float
    radius: float
    angle: float = 0.0


class Scene(NamedTuple):
    """uint8 RGB `image` (H, H, 3), `depth` (H, H) along the camera's axis, and each solid's visible mask."""

    image: np.ndarray
    depth: np.ndarray
    masks: np.ndarray


def random_solids(random: np.random.Generator, count: int) -> list[Solid]:
    """Up to `count` solids that do not touch."""
    solids: list[Solid] = []
    for _ in range(50 * count):
        x, y, radius = random.uniform(-2.6, 2.6), random.uniform(-3.0, 3.4), random.uniform(0.42, 0.75)
        if len(solids) < count and all(
            np.hypot(x - s.x, y - s.y) > 1.45 * (radius + s.radius) for s in solids
        ):
            shape, colour, material = (
                str(random.choice(names)) for names in (SHAPES, list(COLOURS), MATERIALS)
            )
            solids.append(Solid(shape, colour, material, x, y, radius, random.uniform(0, np.pi / 2)))
    return solids


def render(solids: list[Solid], size: int) -> Scene:
    """Trace one ray through the centre of each pixel of a `size` × `size` picture."""
    forward = -CAMERA / np.linalg.norm(CAMERA)
    right = np.array([1.0, 0.0, 0.0])
    across = ((np.arange(size) + 0.5) / size * 2 - 1) * HALF_VIEW
    rays = (forward + across[:, None] * right + across[:, None, None] * np.cross(forward, right)).reshape(
        -1, 3
    )
    depth, owner, normals = _trace(solids, np.broadcast_to(CAMERA, rays.shape), rays)
    points = CAMERA + depth[:, None] * rays + 1e-4 * normals
    rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)

    albedo = np.array([*((np.array(COLOURS[solid.colour]) / 255) ** 2.2 for solid in solids), _FLOOR])
    lit = _trace(solids, points, np.broadcast_to(_LIGHT, rays.shape))[1] < 0
    colour = albedo[owner] * (0.55 + 0.6 * lit * np.clip(normals @ _LIGHT, 0, 1))[:, None]
    metal = np.array([*(solid.material == "metal" for solid in solids), False])[owner]
    bounced = rays[metal] - 2 * (rays * normals)[metal].sum(1, keepdims=True) * normals[metal]
    distance, mirrored, _ = _trace(solids, points[metal], bounced)
    surroundings = np.where(np.isfinite(distance)[:, None], albedo[mirrored], 0.1 + bounced[:, 2:] ** 2)
    glint = lit[metal] * np.clip(bounced @ _LIGHT, 0, 1) ** 40
    colour[metal] = 0.3 * colour[metal] + (1.5 * albedo[owner[metal]] + 0.04) * surroundings + glint[:, None]

    image = (np.clip(colour, 0, 1) ** (1 / 2.2) * 255).round().astype(np.uint8).reshape(size, size, 3)
    masks = owner.reshape(size, size) == np.arange(len(solids))[:, None, None]
    return Scene(image, depth.reshape(size, size).astype(np.float32), masks)


def _trace(
    solids: list[Solid], origins: np.ndarray, rays: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each ray's first hit: its distance in ray lengths, its solid (−1 for floor or sky) and its normal."""
    with np.errstate(divide="ignore", invalid="ignore"):
        nearest = np.where(rays[:, 2] < 0, -origins[:, 2] / rays[:, 2], np.inf)
        owner, normals = np.full(len(rays), -1), np.tile([0.0, 0.0, 1.0], (len(rays), 1))
        for index, solid in enumerate(solids):
            offsets = (origins - (solid.x, solid.y, solid.radius)) / solid.radius
            enter, _ = _ball(offsets / np.sqrt(3), rays)  # every shape fits in this ball
            near = np.flatnonzero(~np.isnan(enter))
            cos, sin = np.cos(solid.angle), np.sin(solid.angle)
            turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
            distance, normal = _hit(solid.shape, offsets[near] @ turn, rays[near] @ turn / solid.radius)
            first = (distance > 0) & (distance < nearest[near])
            nearest[near[first]], owner[near[first]], normals[near[first]] = (
                distance[first],
                index,
                normal[first] @ turn.T,
            )
    return nearest, owner, normals


def _ball(origins: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where rays enter and leave the unit ball of their dimension; NaN if they miss it."""
    a, b, c = (np.einsum("ij,ij->i", *pair) for pair in ((rays, rays), (origins, rays), (origins, origins)))
    root = np.sqrt(b * b - a * (c - 1))
    return (-b - root) / a, (-b + root) / a


def _hit(shape: str, origins: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each shape is a product of unit balls: three lines, a disc and a line, or one sphere."""
    factors = {"cube": [[0], [1], [2]], "cylinder": [[0, 1], [2]], "sphere": [[0, 1, 2]]}[shape]
    enter, leave = np.stack([_ball(origins[:, axes], rays[:, axes]) for axes in factors], 1)
    distance = np.where(enter.max(0) < leave.min(0), enter.max(0), np.nan)
    last_entered = np.array([np.isin(range(3), axes) for axes in factors])[enter.argmax(0)]
    return distance, (origins + distance[:, None] * rays) * last_entered
