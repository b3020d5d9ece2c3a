"""The folder layouts of the dense benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from shapefirst.depth import read_depth
from shapefirst.errors import InputError
from shapefirst.images import find_images

IGNORED = 255
Pairs = list[tuple[Path, Path]]
# Cityscapes' ids of the 19 classes that are scored.
_CITYSCAPES = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)


@dataclass(frozen=True)
class Dense:
    """Pairs of an image and its label file.

    Attributes:
        read: a label file's (H, W) array: metres with 0 for missing, or classes with `IGNORED`.
        size: the (width, height) that a backbone with patches of 16 sees; None for each image's own.
        classes: 0 for depth.
        limits: the depths in metres that count.
        window: the part that is scored, as shares of (top, bottom, left, right).
    """

    train: Pairs
    val: Pairs
    read: Callable[[Path], np.ndarray]
    size: tuple[int, int] | None = None
    classes: int = 0
    limits: tuple[float, float] = (1e-3, 10.0)
    window: tuple[float, float, float, float] = (0, 1, 0, 1)


def read_labels(path: Path) -> np.ndarray:
    """The stored integers (H, W) of a PNG: grey values, or a palette's indices."""
    with Image.open(path) as image:
        if len(image.getbands()) > 1:
            raise InputError(f"{path} is a colour picture, and labels must have one channel")
        return np.asarray(image).astype(np.int32)


def _depth(units: float) -> Callable[[Path], np.ndarray]:
    return lambda path: read_depth(path, units).metres


def _checked(pairs: Pairs, source: Path) -> Pairs:
    if not pairs:
        raise InputError(f"{source} names no image")
    if missing := [path for pair in pairs for path in pair if not path.exists()]:
        raise InputError(f"{len(missing)} files for {source} are missing, the first being {missing[0]}")
    return pairs


def _beside(images: Path, labels: Path, ending: tuple[str, str] = ("", "")) -> Pairs:
    """Each image with the PNG of the same name, or of one with another `ending`."""
    names = {path: Path(name).with_suffix("").as_posix() for name, path in find_images([images]).items()}
    return _checked(
        [(path, labels / f"{name.removesuffix(ending[0])}{ending[1]}.png") for path, name in names.items()],
        images,
    )


def _listed(file: Path, images: Path, labels: Path) -> Pairs:
    """Lines of `image depth [focal length]`, as BTS and the monocular depth toolbox keep them."""
    rows = [line.split() for line in file.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
    if any(len(row) < 2 for row in rows):
        raise InputError(f"each line of {file} must name an image and its depth")
    return _checked(
        [(images / row[0].lstrip("/"), labels / row[1].lstrip("/")) for row in rows if row[1] != "None"], file
    )


def depth_dataset(root: Path, layout: str, units: float = 1000, farthest: float = 10.0) -> Dense:
    """`nyu`, `kitti` or `folder`. Only the last uses `units` a metre, and `farthest` in metres."""
    if layout == "nyu":  # with Eigen's crop
        train, val = (_listed(root / f"nyu_{split}.txt", root, root) for split in ("train", "test"))
        return Dense(train, val, _depth(1000), window=(45 / 480, 471 / 480, 41 / 640, 601 / 640))
    if layout == "kitti":  # with Garg's crop
        folders = root / "input", root / "gt_depth"
        train, val = (_listed(root / f"kitti_eigen_{split}.txt", *folders) for split in ("train", "test"))
        window = (0.40810811, 0.99189189, 0.03594771, 0.96405229)
        return Dense(train, val, _depth(256), (1232, 368), limits=(1e-3, 80.0), window=window)
    train, val = (_beside(root / split / "rgb", root / split / "depth") for split in ("train", "val"))
    return Dense(train, val, _depth(units), limits=(1e-3, farthest))


def _classes(ids: range | tuple[int, ...]) -> Callable[[Path], np.ndarray]:
    table = np.full(1 << 16, IGNORED, np.uint8)
    table[list(ids)] = range(len(ids))
    return lambda path: table[read_labels(path)]


def segmentation_dataset(root: Path, layout: str) -> Dense:
    """`ade20k` (ADEChallengeData2016), `voc` (VOC2012) or `cityscapes`, as their archives unpack."""
    if layout == "ade20k":
        train, val = (
            _beside(root / "images" / split, root / "annotations" / split)
            for split in ("training", "validation")
        )
        return Dense(train, val, _classes(range(1, 151)), (512, 512), 150)
    if layout == "cityscapes":
        ending = "_leftImg8bit", "_gtFine_labelIds"
        train, val = (
            _beside(root / "leftImg8bit" / split, root / "gtFine" / split, ending)
            for split in ("train", "val")
        )
        return Dense(train, val, _classes(_CITYSCAPES), (2048, 1024), 19)
    splits = []
    for file in (root / "ImageSets" / "Segmentation" / f"{split}.txt" for split in ("train", "val")):
        names = file.read_text(encoding="utf-8-sig").split()
        pairs = [
            (root / "JPEGImages" / f"{name}.jpg", root / "SegmentationClass" / f"{name}.png")
            for name in names
        ]
        splits.append(_checked(pairs, file))
    return Dense(splits[0], splits[1], _classes(range(21)), (512, 512), 21)
