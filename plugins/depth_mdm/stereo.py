"""Depth from rectified stereo pairs by semi-global matching: pseudo ground truth, and simulated sensors."""

import math

import numpy as np
from PIL import Image
from scipy import ndimage

from depth_mdm.fills import nearest_fill
from shapefirst.depth import Depth
from shapefirst.errors import InputError

try:
    import cv2
except ImportError as error:
    raise InputError("stereo matching needs OpenCV: pip install 'shapefirst[opencv]'") from error

_WINDOW, _FINE = 5, 4  # pixels that are matched together, and samples a pixel when a view is rendered


def _disparity(left: np.ndarray, right: np.ndarray, reach: int) -> np.ndarray:
    penalties = {"P1": 8 * _WINDOW**2, "P2": 32 * _WINDOW**2}
    matcher = cv2.StereoSGBM.create(
        0, reach, _WINDOW, **penalties, uniquenessRatio=10, speckleWindowSize=100, speckleRange=2
    )
    # It leaves its first `reach` columns empty.
    return matcher.compute(*(np.pad(view, ((0, 0), (reach, 0))) for view in (left, right)))[:, reach:] / 16


def stereo_depth(
    left: np.ndarray, right: np.ndarray, focal: float, baseline: float, nearest: float = 0.3
) -> Depth:
    """The left view's depth from uint8 grey (H, W), valid where the right view's match agrees within a pixel.

    `focal` is in pixels. `baseline` and the `nearest` depth to look for are in metres.
    """
    if left.shape != right.shape:
        raise InputError(f"the left view is {left.shape[::-1]} pixels, and the right one {right.shape[::-1]}")
    reach = 16 * math.ceil(min(focal * baseline / nearest + 1, left.shape[1]) / 16)
    there, back = _disparity(left, right, reach), _disparity(right[:, ::-1], left[:, ::-1], reach)[:, ::-1]
    lands = (np.arange(left.shape[1]) - there).round().astype(int)
    echo = np.take_along_axis(back, lands.clip(0, left.shape[1] - 1), 1)
    valid = (there > 0) & (lands >= 0) & (abs(there - echo) <= 1)
    return Depth((valid * focal * baseline / np.where(valid, there, 1)).astype(np.float32), valid)


def speckle_pair(
    image: Image.Image, clean: Depth, focal: float, baseline: float, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 views (H, W) of an active stereo camera with left eye and projector at the colour camera.

    Dots fade with distance and on dark surfaces, which is where real sensors fail too.
    """
    metres, albedo = nearest_fill(clean), np.asarray(image.convert("L")) / 255
    dots = ndimage.gaussian_filter((random.random(metres.shape) < 0.12).astype(float), 0.7)
    left = albedo * (50 + 600 * dots * np.minimum(1, (2 / metres) ** 2))
    # The right eye sees the nearest of what lands on each of its pixels, and black where nothing does.
    shift, light = (some.repeat(_FINE, 1) for some in (focal * baseline / metres, left))
    lands = (np.arange(shift.shape[1]) - _FINE * shift).round().astype(int)
    rows, columns = np.nonzero(lands >= 0)
    places, front = (rows, lands[rows, columns]), np.zeros_like(shift)
    np.maximum.at(front, places, shift[rows, columns])
    seen, right = shift[rows, columns] == front[places], np.zeros_like(light)
    right[places[0][seen], places[1][seen]] = light[rows[seen], columns[seen]]
    lit, covered = (some.reshape(*left.shape, _FINE).sum(2) for some in (right, front > 0))
    first, second = (
        (view + random.normal(0, 3, view.shape)).clip(0, 255).astype(np.uint8)
        for view in (left, lit / covered.clip(1))
    )
    return first, second


def sensor_depth(
    image: Image.Image, clean: Depth, focal: float, baseline: float, random: np.random.Generator
) -> Depth:
    """What such a camera would measure of `clean`: with shadows at edges, holes and quantised distance."""
    if not clean.valid.any():
        return clean
    pair = speckle_pair(image, clean, focal, baseline, random)
    metres, valid = stereo_depth(*pair, focal, baseline, float(clean.metres[clean.valid].min()))
    return Depth(metres * clean.valid, valid & clean.valid)
