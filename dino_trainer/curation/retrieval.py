"""De-duplication and retrieval among unit embeddings, on faiss."""

import math
from importlib import import_module
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dino_trainer.curation.embeddings import Embeddings
from shapefirst.errors import InputError

try:
    faiss: Any = import_module("faiss")  # whose stubs describe C++, not what Python calls
except ImportError as error:
    raise InputError("curate needs faiss: pip install 'shapefirst[curate]'") from error

EXACT_UP_TO = 100_000  # images
_COPIES, _PROBES = 64, 32  # neighbours that may be duplicates, and the lists that an approximate search reads


class Pool:
    """An index of the uncurated images. `kept` (N,) says which of them can still be retrieved.

    `factory` describes the index to faiss. The default is exact for a small pool, else an inverted file.
    """

    def __init__(self, embeddings: Embeddings, factory: str = "") -> None:
        self.embeddings, self.kept = embeddings, embeddings.readable.copy()
        if not self.kept.any():
            raise InputError("no image of the pool can be read")
        lists = 4 * math.isqrt(len(self.kept))
        factory = factory or ("Flat" if len(self.kept) <= EXACT_UP_TO else f"IVF{lists},SQ8")
        try:
            self.index = faiss.index_factory(
                next(iter(embeddings)).shape[1], factory, faiss.METRIC_INNER_PRODUCT
            )
            if not self.index.is_trained:
                self.index.train(embeddings.sample(max(64 * lists, EXACT_UP_TO)))
        except RuntimeError as error:
            raise InputError(f"faiss cannot make the index {factory!r}: {error}") from error
        if (inverted := faiss.try_extract_index_ivf(self.index)) is not None:
            inverted.nprobe = _PROBES
        for chunk in embeddings:
            self.index.add(chunk)

    def _alike(self, queries: Embeddings, cosine: float) -> tuple[np.ndarray, np.ndarray]:
        """The (query, image) pairs whose cosine exceeds `cosine`."""
        pairs, first = [], 0
        for chunk in queries:
            cosines, found = self.index.search(chunk, _COPIES)
            rows, columns = np.nonzero((cosines > cosine) & (found >= 0))
            pairs.append(np.stack([first + rows, found[rows, columns]]))
            first += len(chunk)
        query, image = np.concatenate(pairs, 1)
        return query, image

    def drop_duplicates(self, cosine: float, others: list[Embeddings]) -> None:
        """Keep the first of each chain of near copies, and none of a chain that copies one of `others`."""
        pairs = self._alike(self.embeddings, cosine)
        chains = connected_components(
            coo_array((np.ones(len(pairs[0])), pairs), (len(self.kept),) * 2), False
        )[1]
        self.kept &= np.unique(chains, return_index=True)[1][chains] == np.arange(len(chains))
        for other in others:
            self.kept &= ~np.isin(chains, chains[self._alike(other, cosine)[1]])

    def nearest(self, seeds: Embeddings, count: int) -> np.ndarray:
        """The `count` kept images nearest to each seed, as sorted indices without repeats."""
        bits = np.packbits(self.kept, bitorder="little")
        inverted = faiss.try_extract_index_ivf(self.index) is not None
        limits = faiss.SearchParametersIVF(nprobe=_PROBES) if inverted else faiss.SearchParameters()
        limits.sel = selector = faiss.IDSelectorBitmap(bits)  # noqa: F841 - the parameters do not keep it alive
        found = np.concatenate(
            [self.index.search(chunk[chunk.any(1)], count, params=limits)[1] for chunk in seeds]
        )
        return np.unique(found[found >= 0])

    def clustered(self, seeds: list[Embeddings], clusters: int, min_seeds: int, most: int) -> np.ndarray:
        """Up to `most` kept images of each k-means cluster that holds `min_seeds` images of one seed set."""
        sample = self.embeddings.sample(256 * clusters)
        means = faiss.Kmeans(
            sample.shape[1], min(clusters, len(sample)), spherical=True, seed=0, min_points_per_centroid=1
        )
        means.train(sample)

        def homes(some: Embeddings) -> np.ndarray:
            return np.concatenate([means.assign(chunk)[1] for chunk in some])

        wanted = np.any(
            [np.bincount(homes(some)[some.readable], minlength=clusters) >= min_seeds for some in seeds], 0
        )
        home = homes(self.embeddings)
        members = np.random.default_rng(0).permutation(np.flatnonzero(self.kept & wanted[home]))
        members = members[np.argsort(home[members], kind="stable")]
        places = np.arange(len(members)) - np.searchsorted(home[members], home[members])
        return np.sort(members[places < most])
