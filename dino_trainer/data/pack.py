"""From sources to shards."""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dino_trainer.data.shards import write_shards
from dino_trainer.data.sources import Source
from shapefirst.cli import progress
from shapefirst.errors import InputError
from shapefirst.images import decode_image
from shapefirst.journal import job_header
from shapefirst.runtime import usable_cores

_CHUNK = 256  # files in memory at once


def pack(parts: Sequence[tuple[Source, Sequence[int] | np.ndarray]], folder: Path, megabytes: float) -> int:
    """Write the chosen images of each source into `folder`, and return how many there were.

    Each is decoded once. One that cannot be is named on standard error and left out.
    """

    def chosen() -> Iterator[tuple[Source, int]]:
        return ((source, int(index)) for source, indices in parts for index in indices)

    def files(first: int) -> Iterator[tuple[str, bytes] | None]:
        rest, total = islice(chosen(), first, None), sum(len(indices) for _, indices in parts)
        with ThreadPoolExecutor(usable_cores()) as pool:
            for _ in progress(range(first, total, _CHUNK), "packing"):
                yield from pool.map(_checked, islice(rest, _CHUNK))

    header = job_header(chain([megabytes], (source.name(index) for source, index in chosen())))
    return write_shards(folder, files, header, megabytes)


def _checked(item: tuple[Source, int]) -> tuple[str, bytes] | None:
    name, content = item[0].name(item[1]), item[0].content(item[1])
    try:
        decode_image(content, name)
    except InputError as error:
        print(f"left out: {error}", file=sys.stderr)
        return None
    return name, content
