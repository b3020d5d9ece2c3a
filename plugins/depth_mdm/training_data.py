"""Training data from clean depth or from stereo pairs, a frame at a time."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from depth_mdm.frames import Frame
from depth_mdm.stereo import sensor_depth, stereo_depth
from shapefirst.depth import Depth, write_depth
from shapefirst.errors import InputError
from shapefirst.images import read_image


def simulated_files(frame: Frame, folder: Path) -> list[Path]:
    """Where the sensor's depth and the clean depth go."""
    return [folder / kind / f"{frame.name}.png" for kind in ("depth", "depth_gt")]


def simulate_frame(frame: Frame, folder: Path, baseline: float, seed: int) -> dict[str, Any]:
    """Write the `simulated_files` for cameras `baseline` metres apart. Returns the entry for their index."""
    (image, depth, truth), files = frame.read(), simulated_files(frame, folder)
    if (clean := truth or depth) is None:
        raise InputError(f"{frame.rgb} has no depth to start from")
    focal = frame.intrinsics[0] if frame.intrinsics else 0.8 * image.width
    units = min(1000, 60_000 // max(1.0, float(clean.metres.max())))  # as fine as 16 bits allow
    write_depth(files[0], sensor_depth(image, clean, focal, baseline, np.random.default_rng(seed)), units)
    write_depth(files[1], clean, units)
    paths = (os.path.relpath(path.resolve(), folder.resolve()) for path in (frame.rgb, *files))
    entry = dict(zip(("rgb", "depth", "depth_gt"), paths, strict=True), depth_units_per_metre=units)
    return entry | dict(zip(("fx", "fy", "cx", "cy"), frame.intrinsics or (), strict=False))


def match_pair(pair: Frame, target: Path, focal: float, baseline: float, nearest: float) -> None:
    """Write the left depth in millimetres. `pair` has the right image in the place of its depth."""
    left, right = (np.array(read_image(Path(str(path))).convert("L")) for path in (pair.rgb, pair.depth))
    metres, valid = stereo_depth(left, right, focal, baseline, nearest)
    write_depth(target, Depth(metres, valid & (metres < 65)))
