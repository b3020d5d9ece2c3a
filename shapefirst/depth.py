"""The one reader of depth files, their writer, and the errors of a depth estimate."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from shapefirst.errors import InputError
from shapefirst.files import replacing
from shapefirst.images import UNREADABLE, write_image

SUFFIXES = (".png", ".npy", ".tif", ".tiff")
NEAREST = 0.01  # metres: no sensor measures closer
_CEILING = (1 << 16) - 1  # what a sensor writes for "too far"
_IMPLAUSIBLE = 200  # metres, for a frame's median


class Depth(NamedTuple):
    """Float32 `metres` (H, W) along the camera's axis, meaningful where the boolean `valid` is set."""

    metres: np.ndarray
    valid: np.ndarray


def as_depth(values: np.ndarray, units: float | None = None, name: object = "the depth") -> Depth:
    """From `values` (H, W) in `units` a metre: by default 1000 for integers, and 1 for floats.

    Zero, NaN, infinity, a centimetre or less, and 65535 among integers are all invalid.
    """
    values = np.asarray(values)
    values = values.squeeze() if values.ndim > 2 else values
    if values.ndim != 2 or values.dtype.kind not in "uif" or values.dtype.itemsize < 2:
        raise InputError(
            f"{name} is an 8-bit or colourised picture, or no depth map at all "
            f"({values.dtype}, shape {values.shape}). Give the sensor's own 16-bit or float values"
        )
    whole = values.dtype.kind != "f"
    metres = values.astype(np.float32) / np.float32(units or (1000 if whole else 1))
    valid = np.isfinite(metres) & (metres > NEAREST) & ((values != _CEILING) | (not whole))
    if units is None and valid.any() and (median := np.median(metres[valid])) > _IMPLAUSIBLE:
        raise InputError(f"{name} would have a median of {median:.0f} metres; state its units a metre")
    return Depth(np.where(valid, metres, np.float32(0)), valid)


def read_values(path: Path) -> np.ndarray:
    """The numbers that a PNG, TIFF or `.npy` file stores, upright as images are."""
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path)
        with Image.open(path) as image:
            return np.asarray(ImageOps.exif_transpose(image))
    except UNREADABLE as error:
        raise InputError(f"cannot read the depth {path}: {error}") from error


def read_depth(path: Path, units: float | None = None) -> Depth:
    """`as_depth` of a file."""
    return as_depth(read_values(path), units, path)


def write_depth(path: Path, depth: Depth, units: float = 1000) -> int:
    """Write a 16-bit `.png` in `units` a metre with 0 for invalid, or a `.npy` of metres with NaN.

    Returns how many pixels lay beyond the PNG's range, and were set to its end.
    """
    if path.suffix.lower() == ".npy":
        with replacing(path) as draft, draft.open("wb") as file:
            np.save(file, np.where(depth.valid, depth.metres, np.float32("nan")))
        return 0
    values = np.where(depth.valid, np.maximum(depth.metres * units, 1), 0).round()
    write_image(path, Image.fromarray(np.minimum(values, _CEILING - 1).astype(np.uint16)))
    return int((values >= _CEILING).sum())


def depth_errors(predicted: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """Of depths (n,) in metres: RMSE, MAE, the relative error, and the shares within 25% and 5%."""
    error, ratio = abs(predicted.astype(float) - truth), np.maximum(predicted / truth, truth / predicted)
    return {
        "rmse": float(np.sqrt(np.mean(error**2))),
        "mae": float(error.mean()),
        "abs_rel": float(np.mean(error / truth)),
        "delta1": float(np.mean(ratio < 1.25)),
        "d105": float(np.mean(ratio < 1.05)),
    }


def mean_errors(frames: list[dict[str, float]]) -> dict[str, float]:
    """The mean of several frames' `depth_errors`."""
    return {name: float(np.mean([frame[name] for frame in frames])) for name in frames[0]}
