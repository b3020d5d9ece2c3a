"""From sources to shards."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from dino_trainer.data.shards import write_shards
from dino_trainer.data.sources import Source
from shapefirst.cli import progress
from shapefirst.errors import InputError
from shapefirst.images import decode_image
from shapefirst.runtime import usable_cores

_CHUNK = 1024  # files in memory at once


def pack(parts: Sequence[tuple[Source, Sequence[int] | np.ndarray]], folder: Path, megabytes: float) -> int:
    """Write the chosen images of each source into `folder`, and return how many there were.

    Each is decoded once. One that cannot be is named on standard error and left out.
    """
    chunks = [
        (source, chosen[at : at + _CHUNK]) for source, chosen in parts for at in range(0, len(chosen), _CHUNK)
    ]

    def files() -> Iterator[tuple[str, bytes]]:
        with ThreadPoolExecutor(usable_cores()) as pool:
            for source, indices in progress(chunks, "packing"):
                yield from filter(None, pool.map(partial(_checked, source), map(int, indices)))

    return write_shards(folder, files(), megabytes)


def _checked(source: Source, index: int) -> tuple[str, bytes] | None:
    name, content = source.name(index), source.content(index)
    try:
        decode_image(content, name)
    except InputError as error:
        print(f"left out: {error}", file=sys.stderr)
        return None
    return name, content
