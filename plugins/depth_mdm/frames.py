"""RGB-D frames, as folders or an index name them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shapefirst.depth import SUFFIXES, Depth, read_depth
from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.images import find_images, read_image

Intrinsics = tuple[float, float, float, float]  # fx, fy, cx, cy in pixels, with pixel centres on integers
_SENSOR = ("depth", "raw_depth")
_SUFFIXES = (*SUFFIXES, *map(str.upper, SUFFIXES))
_CAMERA = ("fx", "fy", "cx", "cy")
_KINDS: dict[str, Any] = {"rgb": str, "depth": str | None, "depth_gt": str | None}
_KINDS |= dict.fromkeys((*_CAMERA, "depth_units_per_metre"), int | float | None)


@dataclass(frozen=True, slots=True)
class Frame:
    """One capture's files. `units` a metre hold for `depth` and `truth`; None leaves them to the type."""

    name: str
    rgb: Path
    depth: Path | None
    truth: Path | None = None
    units: float | None = None
    intrinsics: Intrinsics | None = None

    def read(self) -> tuple[Image.Image, Depth | None, Depth | None]:
        """The colour, the sensor's depth and the ground truth, all of one size."""
        image = read_image(self.rgb)
        depth, truth = (read_depth(path, self.units) if path else None for path in (self.depth, self.truth))
        for path, found in ((self.depth, depth), (self.truth, truth)):
            if found:
                check_size(image, found, self.rgb, path)
        return image, depth, truth


def check_size(image: Image.Image, depth: Depth, image_name: object, depth_name: object) -> None:
    """Refuse depth that is not registered to its colour."""
    height, width = depth.valid.shape
    if (width, height) != image.size:
        raise InputError(
            f"{depth_name} is {width}×{height} and {image_name} is {image.width}×{image.height}; "
            "depth must be aligned to the colour camera"
        )


def read_intrinsics(path: Path) -> Intrinsics:
    """From a text file of a 3×3 camera matrix, or of fx, fy, cx and cy."""
    try:
        numbers = np.array(path.read_text(encoding="utf-8-sig").replace(",", " ").split(), float)
        fx, fy, cx, cy = numbers[[0, 4, 2, 5]] if len(numbers) == 9 else numbers
    except ValueError as error:
        raise InputError(f"{path} must hold a 3×3 camera matrix, or fx fy cx cy, in pixels") from error
    if not min(fx, fy) > 0:
        raise InputError(f"{path} has focal lengths that are not above 0")
    return float(fx), float(fy), float(cx), float(cy)


def find_frames(path: Path, units: float | None = None) -> list[Frame]:
    """The frames of an index file, or of a folder, by its `index.json` if it has one.

    `units` a metre hold where the index states none.
    """
    index = path / "index.json" if path.is_dir() else path
    frames = _indexed(index, units) if index.exists() or not path.is_dir() else _laid_out(path, units)
    if not frames:
        raise InputError(
            f"{path} holds no frame: expected rgb/ beside depth/, or rgb.png beside raw_depth.png"
        )
    return frames


def _indexed(index: Path, units: float | None) -> list[Frame]:
    frames, entries = [], read_json(index)
    for number, entry in enumerate(entries if isinstance(entries, list) else [None]):
        if not isinstance(entry, dict) or not {"rgb", "depth"} <= entry.keys():
            raise InputError(
                f"{index} must be a list of objects with rgb and depth, and its entry {number} is not"
            )
        if wrong := [key for key, kind in _KINDS.items() if not isinstance(entry.get(key), kind)]:
            raise InputError(f"{index}: entry {number} cannot have {entry[wrong[0]]!r} as its {wrong[0]}")
        rgb, depth, truth = (
            index.parent / entry[key] if entry.get(key) else None for key in ("rgb", "depth", "depth_gt")
        )
        if missing := [file for file in (rgb, depth, truth) if file and not file.exists()]:
            raise InputError(f"{index} names {missing[0]}, which does not exist")
        fx, fy, cx, cy = (entry.get(key) for key in _CAMERA)
        parts = Path(entry["depth"] or entry["rgb"]).with_suffix("").parts
        name = "/".join(part for part in parts if part not in ("rgb", *_SENSOR, "..", "/")) or str(number)
        camera = None if fx is None or fy is None or cx is None or cy is None else (fx, fy, cx, cy)
        frames.append(
            Frame(
                name,
                index.parent / entry["rgb"],
                depth,
                truth,
                entry.get("depth_units_per_metre", units),
                camera,
            )
        )
    return frames


def _laid_out(root: Path, units: float | None) -> list[Frame]:
    frames = []
    for name, rgb in find_images([root]).items():
        parts = Path(name).with_suffix("").parts
        if "rgb" not in parts:
            continue
        at = len(parts) - 1 - parts[::-1].index("rgb")

        def beside(
            kinds: tuple[str, ...], suffixes: tuple[str, ...], parts: tuple[str, ...] = parts, at: int = at
        ) -> Path | None:
            stems = (root.joinpath(*parts[:at], kind, *parts[at + 1 :]) for kind in kinds)
            return next(
                (file for stem in stems for suffix in suffixes if (file := Path(f"{stem}{suffix}")).exists()),
                None,
            )

        if (depth := beside(_SENSOR, _SUFFIXES)) is None:
            raise InputError(f"{rgb} has no depth file of the same name")
        camera = beside(("intrinsics",), (".txt",)) or root.joinpath(*parts[:at], "intrinsics.txt")
        intrinsics = read_intrinsics(camera) if camera.exists() else None
        name = "/".join(parts[:at] + parts[at + 1 :]) or root.resolve().name
        frames.append(Frame(name, rgb, depth, beside(("depth_gt",), _SUFFIXES), units, intrinsics))
    return frames
