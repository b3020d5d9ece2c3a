"""Rendered walls with windows: scenes whose corners are as crowded as a street's."""

import numpy as np

from dinov2_boundary.drawings import Drawing, draw_outlines

_BOX = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float)
_PITCH, _GAP = (7, 14), 3  # pixels: from one row of windows to the next, and of wall between two


def draw_facades(random: np.random.Generator, size: int) -> Drawing:
    """A tilted wall that fills the picture, and a smaller one in front of it."""
    shapes = []
    for half in (np.full(2, 0.7 * size), random.uniform(0.2, 0.4, 2) * size):
        turn, centre = random.normal(0, 0.25), random.uniform(0.25, 0.75, 2) * size
        axes = np.array([[np.cos(turn), np.sin(turn)], [random.normal(0, 0.1), 1]])
        shapes.append((2 * _BOX - 1) * half @ axes + centre)
        y = -half[1]
        while y < half[1]:
            x, height = -half[0], random.uniform(*_PITCH)
            while x < half[0]:
                width = 1.5 * random.uniform(*_PITCH)
                shapes.append((_BOX * [width - _GAP, height - _GAP] + [x, y]) @ axes + centre)
                x += width
            y += height
    inside = [shape for shape in shapes if (shape.max(0) > 0).all() and (shape.min(0) < size).all()]
    return draw_outlines(random, size, [(shape, shape) for shape in inside[-255:]], texture=3)
