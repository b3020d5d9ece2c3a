"""The one reader of image files."""

import os
import re
import struct
import unicodedata
from collections.abc import Iterable
from io import BytesIO
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from shapefirst.errors import InputError
from shapefirst.files import replacing

SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)
_ORIENTATION = 0x0112


def find_images(paths: Iterable[Path]) -> dict[str, Path]:
    """Map a name to each image among `paths`, in sorted order.

    A folder is searched at every depth, hidden entries aside, and its images are named by their path
    inside it. A file is named by its base name.
    """
    found: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist")
        files = _walk(path) if path.is_dir() else {path.name: path}
        if not files:
            raise InputError(f"{path} holds no image ({', '.join(SUFFIXES)})")
        for name, file in files.items():
            if found.setdefault(name, file) != file:
                raise InputError(f"{found[name]} and {file} share a name; pass the folder that holds both")
    return dict(sorted(found.items()))


def find_video_frames(folder: Path) -> list[Path]:
    """The images of a video's `folder`, with the numbers in their names in order: 9 comes before 10."""
    found = find_images([folder])
    return [
        found[name] for name in sorted(found, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name))
    ]


def plain_name(name: str) -> str:
    """A relative path as every system spells it: Windows has backslashes, and macOS decomposes accents."""
    return unicodedata.normalize("NFC", name.replace("\\", "/")).removeprefix("./")


def name_key(name: str) -> str:
    """What an image and its views share: the path inside their folder, less the suffix."""
    return str(PurePosixPath(plain_name(name)).with_suffix(""))


def _walk(root: Path) -> dict[str, Path]:
    files = {}
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "@eaDir"))]
        for name in names:
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                file = Path(folder, name)
                files[file.relative_to(root).as_posix()] = file
    return files


def read_image(path: Path) -> Image.Image:
    """Read a file as 8-bit RGB, turned upright as its EXIF orientation says."""
    return decode_image(path, path)


def decode_image(content: Path | bytes, name: object) -> Image.Image:
    """The same for a file's bytes. `name` is what an error calls it."""
    try:
        with Image.open(BytesIO(content) if isinstance(content, bytes) else content) as file:
            image = ImageOps.exif_transpose(file) if file.getexif().get(_ORIENTATION, 1) != 1 else file
            if image.mode == "F":
                raise ValueError("it holds floats, whose range is unknown; save it with 8 or 16 bits")
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    except UNREADABLE as error:
        reason = "it is no image file" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot read the image {name}: {reason}") from error


def write_image(path: Path, image: Image.Image) -> None:
    """Write `image` whole or not at all, in the format that the suffix names."""
    with replacing(path) as draft:
        image.save(draft)
