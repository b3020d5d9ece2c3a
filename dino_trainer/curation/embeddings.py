"""Unit embeddings of many images, in chunks on disk: ranks share the work, and a rerun reuses it."""

import hashlib
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dino_trainer.data.sources import Source, read
from dino_trainer.evaluation.classification import SIZE, centre_crop
from dino_trainer.evaluation.encoder import Encoder, loaded, unit
from shapefirst.errors import InputError
from shapefirst.files import replacing
from shapefirst.runtime import gather, rank, world_size

CHUNK = 1 << 14  # images


class Embeddings:
    """Float16 rows in `.npy` files. An image that cannot be read has zeros."""

    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __iter__(self) -> Iterator[np.ndarray]:
        """The float32 rows (n, D) of each chunk."""
        return (np.load(file).astype(np.float32) for file in self.files)

    @cached_property
    def readable(self) -> np.ndarray:
        """Boolean (N,)."""
        return np.concatenate([chunk.any(1) for chunk in self])

    def sample(self, count: int) -> np.ndarray:
        """About `count` seeded random rows of readable images, or all."""
        random, share = np.random.default_rng(0), count / self.readable.sum()
        return np.concatenate([chunk[chunk.any(1) & (random.random(len(chunk)) < share)] for chunk in self])


def embed(encoder: Encoder, source: Source, origin: str, cache: Path) -> Embeddings:
    """The class tokens of `source`, which the user called `origin`. Every rank must call it."""
    crop, files = centre_crop(encoder), []
    weights = hashlib.sha256(
        b"".join(p.flatten()[:64].cpu().numpy().tobytes() for p in encoder.network.parameters())
    )
    for number, first in enumerate(range(0, len(source), CHUNK)):
        indices, key = range(first, min(first + CHUNK, len(source))), weights.copy()
        key.update(repr([origin, *map(source.name, indices)]).encode())
        files.append(cache / f"v1-{key.hexdigest()[:32]}.npy")
        if number % world_size() != rank() or files[-1].exists():
            continue

        def load(place: int, indices: range = indices) -> tuple[Tensor, bool]:
            try:
                return crop(read(source, indices[place])), True
            except InputError as error:
                print(f"left out: {error}", file=sys.stderr)
                return torch.zeros(3, *[encoder.aligned(SIZE)] * 2, dtype=torch.uint8), False

        rows = [
            unit(encoder(images)[0]).cpu() * whole[:, None]
            for images, whole in loaded(load, len(indices), "embedding")
        ]
        with replacing(files[-1]) as draft, draft.open("wb") as file:
            np.save(file, torch.cat(rows).half().numpy())
    gather(None)  # waits for the other ranks' chunks
    return Embeddings(files)
