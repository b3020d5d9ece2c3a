"""Where images come from: a folder, Arrow shards, or what one of DINOv2's dataset strings names."""

import gzip
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from dino_trainer.data.shards import MANIFEST, Shards
from shapefirst.errors import InputError
from shapefirst.images import decode_image, find_images

_TAR_HEADER = 512  # bytes


class Source(Protocol):
    """Image files by number. An image's class is the first folder in its name."""

    def __len__(self) -> int: ...

    def name(self, index: int) -> str:
        """The image's path within the source."""

    def content(self, index: int) -> bytes:
        """The image's file."""


def read(source: Source, index: int) -> Image.Image:
    """One image of `source`, as upright 8-bit RGB."""
    return decode_image(source.content(index), source.name(index))


class Folder:
    """The images at any depth of a folder."""

    def __init__(self, root: Path) -> None:
        self.root = root if root.is_dir() else root.parent
        self.names = np.array(
            list(map(os.fsencode, find_images([root])))
        )  # one array, which workers never copy

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return os.fsdecode(self.names[index])

    def content(self, index: int) -> bytes:
        return (self.root / self.name(index)).read_bytes()


class Tarballs:
    """ImageNet-22k as DINOv2 keeps it: `root/<class>.tar`, with the offsets in `extra/entries.npy`."""

    def __init__(self, root: Path, extra: Path) -> None:
        self.root, self.extra = root, extra

    @cached_property
    def entries(self) -> np.ndarray:
        return np.load(self.extra / "entries.npy", mmap_mode="r")

    def __len__(self) -> int:
        return len(self.entries)

    def name(self, index: int) -> str:
        return f"{self.entries[index]['class_id']}/{self.entries[index]['filename']}"

    def content(self, index: int) -> bytes:
        entry = self.entries[index]
        start = int(entry["start_offset"]) + _TAR_HEADER
        with (self.root / f"{entry['class_id']}.tar").open("rb") as file:
            file.seek(start)
            content = file.read(int(entry["end_offset"]) - start)
        return (
            gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        )  # a few dozen are zipped


def open_source(description: str) -> Source:
    """A folder of images or of shards, `ImageNet:split=TRAIN:root=R`, or `ImageNet22k:root=R:extra=E`."""
    path = Path(description)
    if path.exists() or not re.fullmatch(r"ImageNet(22k)?|\w+(:\w+=[^:]*)+", description):
        return Shards(path) if (path / MANIFEST).exists() else Folder(path)
    name, *parts = description.split(":")
    keys = dict(part.split("=", 1) for part in parts)
    needed = {"ImageNet": {"split", "root"}, "ImageNet22k": {"root", "extra"}}.get(name)
    if needed is None or not needed <= keys.keys() <= needed | {"extra"}:
        raise InputError(
            f"{description} must be a folder, ImageNet:split=TRAIN:root=FOLDER "
            "or ImageNet22k:root=FOLDER:extra=FOLDER"
        )
    if name == "ImageNet22k":
        return Tarballs(Path(keys["root"]), Path(keys["extra"]))
    return open_source(str(Path(keys["root"], keys["split"].lower())))
