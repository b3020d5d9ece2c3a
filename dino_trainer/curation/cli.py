"""`dino-trainer pack` and `dino-trainer curate`."""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapefirst.cli import Overwrite
from shapefirst.files import refuse_existing
from shapefirst.journal import NAME

Out = Annotated[Path, Option(help="The folder for the shards.", file_okay=False)]
Megabytes = Annotated[float, Option(min=0.001, help="The size of a shard.")]


def _claim(out: Path, inputs: list[str], overwrite: bool) -> None:
    from dino_trainer.data.shards import MANIFEST

    refuse_existing([out], True, map(Path, inputs))
    foreign = () if (out / NAME).exists() else out.glob("*.arrow")  # and not an interrupted run's
    refuse_existing([out / MANIFEST, *foreign], overwrite)


def pack(
    sources: Annotated[
        list[str], Argument(help="Folders of images or of shards, or DINOv2's dataset strings.")
    ],
    out: Out,
    shard_megabytes: Megabytes = 1024,
    overwrite: Overwrite = False,
) -> None:
    """Pack image files, unchanged, into memory-mapped Arrow shards for train.dataset_path."""
    from dino_trainer.data.pack import pack
    from dino_trainer.data.sources import open_source

    _claim(out, sources, overwrite)
    parts = [(source, range(len(source))) for source in map(open_source, sources)]
    print(f"{out}: {pack(parts, out, shard_megabytes)} of {sum(len(source) for source, _ in parts)} images")


def curate(
    pool: Annotated[str, Argument(help="The uncurated images, named as train.dataset_path is.")],
    out: Out,
    knn: Annotated[
        list[str] | None, Option(help="A large seed set: retrieve each image's neighbours.")
    ] = None,
    cluster: Annotated[
        list[str] | None, Option(help="A small seed set: retrieve the clusters it falls in.")
    ] = None,
    include: Annotated[list[str] | None, Option(help="A set to add as it is.")] = None,
    exclude: Annotated[list[str] | None, Option(help="A test set, whose near copies leave the pool.")] = None,
    weights: Annotated[str, Option(help="The encoder.")] = "vit_base_patch14_dinov2.lvd142m",
    duplicate: Annotated[
        float, Option(min=0.1, max=1, help="The cosine above which images are copies.")
    ] = 0.95,
    neighbours: Annotated[int, Option(min=1, max=2048, help="Retrieved for each image of --knn.")] = 4,
    clusters: Annotated[
        int | None, Option(min=1, help="By default the square root of the pool's size.")
    ] = None,
    min_seeds: Annotated[int, Option(min=1, help="Seed images that a cluster needs.")] = 4,
    per_cluster: Annotated[int, Option(min=1, help="The most images taken from a cluster.")] = 10_000,
    index: Annotated[str, Option(help="A faiss factory string, such as IVF65536,PQ64.")] = "",
    cache: Annotated[
        Path | None, Option(help="For embeddings, in place of OUT/embeddings.", file_okay=False)
    ] = None,
    shard_megabytes: Megabytes = 1024,
    overwrite: Overwrite = False,
) -> None:
    """De-duplicate a pool, and pack what resembles the seeds; without seeds, all. Also under torchrun."""
    import numpy as np

    from dino_trainer.curation.embeddings import embed
    from dino_trainer.curation.retrieval import Pool
    from dino_trainer.data.pack import pack
    from dino_trainer.data.sources import open_source
    from dino_trainer.evaluation.encoder import Encoder
    from shapefirst.runtime import launched_ranks, rank

    knn, cluster, include, exclude = (names or [] for names in (knn, cluster, include, exclude))
    sources = {name: open_source(name) for name in (pool, *knn, *cluster, *include, *exclude)}
    _claim(out, list(sources), overwrite)
    with launched_ranks(trains=False):
        encoder, first = Encoder(weights), rank() == 0
        embedded = {
            name: embed(encoder, source, name, cache or out / "embeddings")
            for name, source in sources.items()
        }
    if not first:
        return
    images = Pool(embedded[pool], index)
    images.drop_duplicates(duplicate, [embedded[name] for name in include + exclude])
    found = [images.nearest(embedded[name], neighbours) for name in knn]
    if cluster:
        count = clusters or math.isqrt(len(images.kept))
        found.append(images.clustered([embedded[name] for name in cluster], count, min_seeds, per_cluster))
    chosen = np.unique(np.concatenate(found)) if found else np.flatnonzero(images.kept)
    whole = [(sources[name], np.flatnonzero(embedded[name].readable)) for name in include]
    written = pack([(sources[pool], chosen), *whole], out, shard_megabytes)
    counts = {"pool": len(images.kept), "distinct": int(images.kept.sum()), "retrieved": len(chosen)}
    print(json.dumps(counts | {"written": written}))
