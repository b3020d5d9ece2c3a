"""Boundary tokens, followed through a video by their features alone."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F

from dino_trainer.evaluation.encoder import Encoder, loaded, unit
from dino_trainer.registry import Boundaries
from shapefirst.errors import InputError
from shapefirst.images import read_image

RADIUS, LOST = 4, 0.5  # tokens around the last place, and the cosine below which the whole frame is searched
ANCHOR = 0.5  # the first frame's share of a query
_COLOURS = ("red", "lime", "deepskyblue", "yellow", "magenta", "orange")


class Tracker:
    """Queries that start at `places` (Q, 2), as (row, column), in unit `tokens` (h, w, D)."""

    def __init__(self, tokens: Tensor, places: Tensor) -> None:
        self.places = places
        self.templates = self.queries = tokens[places[:, 0], places[:, 1]]

    def advance(self, tokens: Tensor, boundary: Tensor) -> Tensor:
        """Move to the best of the next frame's `boundary` tokens (h, w). Returns the cosines (Q, h, w)."""
        grid = torch.cartesian_prod(*(torch.arange(side, device=tokens.device) for side in boundary.shape))
        cosines = self.queries @ tokens.flatten(0, 1).T
        allowed = cosines.masked_fill(~boundary.flatten(), -math.inf)
        nearby = allowed.masked_fill((grid - self.places[:, None]).abs().amax(2) > RADIUS, -math.inf).max(1)
        anywhere = allowed.max(1)
        best = torch.where(nearby.values >= LOST, nearby.indices, anywhere.indices)
        seen = (anywhere.values >= LOST)[:, None]  # a query that is out of view waits, unchanged
        self.places = torch.where(seen, grid[best], self.places)
        self.queries = torch.where(
            seen, unit(tokens.flatten(0, 1)[best].lerp(self.templates, ANCHOR)), self.queries
        )
        return cosines.unflatten(1, boundary.shape)


def _first_places(tokens: Tensor, boundary: Tensor, shares: Tensor) -> Tensor:
    """The boundary tokens nearest to points (Q, 2) in shares of height and width; or three unlike ones."""
    if not len(places := boundary.nonzero()):
        raise InputError("the first frame has no boundary token to follow")
    if len(shares):
        return places[torch.cdist(shares * shares.new_tensor(boundary.shape) - 0.5, places.float()).argmin(1)]
    features, known, chosen = tokens[boundary], unit(tokens.mean((0, 1)))[None], []
    for _ in range(3):
        chosen.append(int((features @ known.T).amax(1).argmin()))
        known = torch.cat([known, features[chosen[-1:]]])
    return places[chosen]


def track(
    encoder: Encoder,
    boundaries: Boundaries,
    frames: Sequence[Path],
    points: Sequence[tuple[float, float]],
    size: int = 480,
) -> Iterator[tuple[Tensor, Image.Image]]:
    """For each frame, the queries' (x, y) in its pixels (Q, 2), and a picture of them and their responses.

    `points` are (x, y) in the first frame's pixels. Without any, three are chosen.
    """
    first, tracker = read_image(frames[0]), None
    if outside := [
        point for point in points if not (0 <= point[0] < first.width and 0 <= point[1] < first.height)
    ]:
        raise InputError(f"the point {outside[0]} lies outside the first frame, which is {first.size} pixels")
    extent = torch.tensor(first.size, device=encoder.device)
    for pixels in loaded(
        lambda index: encoder.shorter(read_image(frames[index]).resize(first.size), size),
        len(frames),
        "tracking",
        None,
    ):
        features = encoder(pixels[None])[1]
        tokens, boundary = unit(features[0]), boundaries(pixels[None].to(encoder.device) / 255, features)[0]
        if tracker is None:
            shares = (tokens.new_tensor(points).view(-1, 2) / extent).flip(1)
            tracker = Tracker(tokens, _first_places(tokens, boundary, shares))
        cosines = tracker.advance(tokens, boundary)
        centres = ((tracker.places + 0.5) / extent.new_tensor(boundary.shape)).flip(1)
        yield (centres * extent).cpu(), _picture(pixels, cosines, centres)


def _picture(pixels: Tensor, cosines: Tensor, centres: Tensor) -> Image.Image:
    picture = Image.fromarray(pixels.permute(1, 2, 0).numpy())
    glows = F.interpolate(
        ((cosines - LOST) / (1 - LOST)).clamp(0, 1).square()[None], pixels.shape[1:], mode="bilinear"
    )[0]
    for glow, colour in zip(glows.mul(200).byte().cpu().numpy(), cycle(_COLOURS)):
        picture.paste(colour, mask=Image.fromarray(glow))
    for (x, y), colour in zip((centres.cpu() * torch.tensor(picture.size)).tolist(), cycle(_COLOURS)):
        ImageDraw.Draw(picture).ellipse((x - 7, y - 7, x + 7, y + 7), colour, "white", 2)
    return picture
