"""From an image's record to its pixels: what the data loaders of both hosts share."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from shapefirst.errors import InputError
from shapefirst.images import find_images, plain_name, read_image
from vclr.data.annotations import ImageRecord
from vclr.data.views import find_views


class Files(NamedTuple):
    """The paths of an image and of each of its views."""

    image: str
    views: list[str]


def find_files(
    images: Sequence[ImageRecord], folder: Path, views: Sequence[Path], instead: Path | None = None
) -> list[Files]:
    """The files of the `images` in `folder`. With `instead`, that folder's views take the images' place.

    A folder of views that is a bare name is also looked for beside `folder`, and then one level higher.
    """
    names = [image.file_name for image in images]
    if not all((folder / name).exists() for name in names) and not instead:
        names = _as_stored(names, folder)
    found = [find_views(_locate(view, folder), names) for view in views]
    paths = find_views(_locate(instead, folder), names) if instead else [folder / name for name in names]
    return [Files(str(path), list(map(str, others))) for path, *others in zip(paths, *found, strict=True)]


def _as_stored(names: Sequence[str], folder: Path) -> list[str]:
    """What `folder` calls the files. Label Studio, for one, names them by their path on its server."""
    stored = {plain_name(name): name for name in find_images([folder])}
    by_file: dict[str, list[str]] = defaultdict(list)
    for plain, name in stored.items():
        by_file[PurePosixPath(plain).name].append(name)
    wanted, found = Counter(PurePosixPath(name).name for name in names), []
    for name in names:
        alike = by_file[file := PurePosixPath(name).name]
        if name not in stored and not len(alike) == wanted[file] == 1:
            raise InputError(
                f"{folder} has no {name}" + (f", and more than one image is called {file}" if alike else "")
            )
        found.append(stored.get(name) or alike[0])
    return found


def _locate(view: Path, images: Path) -> Path:
    places = [view, *(parent / view for parent in images.parents[:2] if len(view.parts) == 1)]
    for place in places:
        if place.is_dir():
            return place
    raise InputError(f"there is no folder of views at {' or '.join(map(str, places))}; run `vclr views`")


def check_size(path: str, pixels: np.ndarray, size: tuple[int, int]) -> None:
    """Refuse the `pixels` (H, W, C) of the file at `path` unless they have the annotations' `size` (H, W)."""
    if pixels.shape[:2] != size:
        raise InputError(
            f"{path} is {pixels.shape[1]}×{pixels.shape[0]} once its EXIF orientation is applied, "
            f"but the annotations say {size[1]}×{size[0]}"
        )


def read_pixels(path: str, size: tuple[int, int]) -> np.ndarray:
    """The upright uint8 RGB pixels (H, W, 3) of a file that must have `size` (H, W)."""
    pixels = np.asarray(read_image(Path(path)))
    check_size(path, pixels, size)
    return pixels


def draw_view(views: Sequence[str], size: tuple[int, int]) -> np.ndarray | None:
    """`read_pixels` of one of an image's `views`, or None for the image itself, all equally likely.

    The draw comes from NumPy's global generator, which both hosts seed.
    """
    choice = np.random.randint(len(views) + 1)
    return read_pixels(views[choice], size) if choice < len(views) else None
