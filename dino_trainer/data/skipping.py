"""Training goes on past a few files that cannot be read, and stops at many."""

import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

from dino_trainer.data.shuffle import shuffled
from shapefirst.errors import InputError

logger = logging.getLogger(__name__)
T = TypeVar("T")
FAULTS = "faults"  # the key under which a batch lists why files were skipped, if any were
_TRIES = 40
_FEW, _SHARE = 5, 0.05


def first_readable(load: Callable[[int], T], index: int, count: int, faults: list[str]) -> T:
    """`load(index)`, or else that of another of the `count` files, always the same. Adds to `faults`."""
    for turn in range(_TRIES):
        try:
            return load(shuffled(index, count, turn) if turn else index)
        except (InputError, OSError) as error:
            faults.append(str(error))
    raise InputError(f"{_TRIES} files in a row could not be read, first: {faults[-_TRIES]}")


class SkippedFiles:
    """Names each unreadable file of a dataset of `size` once, and counts them."""

    def __init__(self, size: int) -> None:
        self.size, self.read = size, 0
        self.faults: set[str] = set()

    def add(self, faults: Iterable[str], read: int) -> None:
        """Take in the `faults` among `read` more files. More than 5 and 5% of them, or half of all, raise."""
        self.read += read
        for fault in faults:
            if fault not in self.faults:
                self.faults.add(fault)
                logger.error("skipped file %d: %s", len(self.faults), fault)  # the level that all ranks show
        seen = min(self.read + len(self.faults), self.size)
        if len(self.faults) > min(max(_FEW, _SHARE * seen), self.size / 2):
            raise InputError(f"{len(self.faults)} of {seen} files could not be read; the log names them")
