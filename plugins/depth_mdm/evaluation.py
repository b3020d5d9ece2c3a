"""The three regimes of the paper's section 6.3, each beside fills that learn nothing."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from depth_mdm.fills import nearest_fill, smooth_fill
from depth_mdm.frames import Frame
from depth_mdm.masking import outside_blocks, sparse_points
from shapefirst.cli import progress
from shapefirst.depth import Depth, depth_errors, mean_errors
from shapefirst.errors import InputError

POINTS = 500  # in the sparse regime


def regimes(name: str, sensor: Depth, truth: Depth | None) -> Iterator[tuple[str, Depth, Depth]]:
    """Each regime's input and reference for the frame called `name`, which also seeds its patterns."""
    clean, random = truth or sensor, np.random.default_rng(zlib.crc32(name.encode(errors="replace")))
    yield "block", Depth(clean.metres, clean.valid & outside_blocks(clean.valid.shape, random)), clean
    yield "sparse", Depth(clean.metres, sparse_points(clean.valid, POINTS, random)), clean
    if truth:
        yield "raw", sensor, truth


def _smooth(depth: Depth) -> np.ndarray:
    metres, valid = (torch.tensor(part)[None, None] for part in depth)
    return smooth_fill(metres.where(valid, 1).log(), valid)[0, 0].exp().numpy()


def evaluate(complete: Callable[[Image.Image, Depth], Any], frames: Sequence[Frame]) -> dict[str, Any]:
    """`depth_errors` averaged over frames, by regime, by pixels and by method.

    The pixels are `all` that have a reference, or those of them that were `missing` from the input.
    Only frames with ground truth count for `raw`.
    """
    errors: dict[tuple[str, str, str], list[dict[str, float]]] = defaultdict(list)
    for frame in progress(frames, "evaluating"):
        image, sensor, truth = frame.read()
        for regime, given, reference in regimes(frame.name, sensor, truth) if sensor else ():
            if not given.valid.any():
                continue
            given = Depth(given.metres * given.valid, given.valid)
            estimates = {
                "model": complete(image, given).metres,
                "nearest": nearest_fill(given),
                "smooth": _smooth(given),
            }
            for pixels, scored in (("all", reference.valid), ("missing", reference.valid & ~given.valid)):
                for method, metres in estimates.items() if scored.any() else ():
                    errors[regime, pixels, method].append(
                        depth_errors(metres[scored], reference.metres[scored])
                    )
    if not errors:
        raise InputError("no frame has valid depth to score")
    results: dict[str, Any] = {}
    for (regime, pixels, method), found in errors.items():
        results.setdefault(regime, {}).setdefault(pixels, {"frames": len(found)})[method] = mean_errors(found)
    return results
