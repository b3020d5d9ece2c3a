"""Each contender runs in a process of its own, and they take turns."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.detection.job import Job
from benchmarks.harness import Row, left_out, row, time_in_turn
from benchmarks.remote import Remote
from shapefirst.files import read_json, write_json
from shapefirst.images import read_image, write_image

PEER = "official v-CLR"
_HOSTS = {"detrex": "detectron2", "MMDetection": "main"}  # and their environments
_MODULES = {"detrex": "with_detrex", "MMDetection": "with_mmdet", PEER: "official"}
_LOADED = 96  # images


def _start(stack: ExitStack, who: str, kind: str, given: object) -> Remote:
    factory = f"benchmarks.detection.{_MODULES[who]}:{kind}"
    return stack.enter_context(Remote(_HOSTS.get(who, "detectron2"), factory, given))


def _race(
    name: str, contenders: Mapping[str, Remote], method: str, rounds: int, per: int = 1
) -> Iterator[Row]:
    """A row for each of ours, in milliseconds for one of the `per` items of a call."""
    times = time_in_turn({who: partial(one, method) for who, one in contenders.items()}, "cpu", rounds)
    for who in (who for who in contenders if who != PEER):
        pair = {"ours": who} | ({PEER: PEER} if PEER in contenders else {})
        samples = {label: [time / per for time in times[key]] for label, key in pair.items()}
        memory = {label: contenders[key].peak_megabytes() for label, key in pair.items()}
        yield row(f"{name}, in {who}", "cpu", "ms", samples, memory, missing="VCLR_ROOT")


def _check(contenders: Mapping[str, Remote], method: str, tolerance: float) -> None:
    results = {who: one(method) for who, one in contenders.items()}
    print(f"{method}: {results}", flush=True)
    for who, result in results.items():
        np.testing.assert_allclose(result, next(iter(results.values())), tolerance, err_msg=who)


def _models(stack: ExitStack, job: Job, hosts: Iterable[str] = _HOSTS) -> dict[str, Remote]:
    if not os.environ.get("VCLR_ROOT"):
        return {host: _start(stack, host, "Model", job) for host in hosts}
    job = replace(job, weights=Path(stack.enter_context(TemporaryDirectory()), "model.pth"))
    return {who: _start(stack, who, "Model", job) for who in (PEER, *hosts)}


def step_rows() -> Iterator[Row]:
    """Forward, backward, optimiser and teacher. The losses sample random points, so they agree to 1%.

    The `lean` head is another model, which has nothing to agree with. One host at a time needs 21 GB.
    """
    small = Job(size=(333, 517), targets=6, queries=900)
    for job, hosts in (*((Job(), [host]) for host in _HOSTS), (small, list(_HOSTS))):
        with ExitStack() as stack:
            models = _models(stack, job, hosts)
            if PEER in models:
                _check(models, "objective", 1e-2)
            models |= {
                f"{host}, lean head": _start(stack, host, "Model", replace(job, head="lean"))
                for host in hosts
            }
            yield from _race(
                f"v-CLR step, {job.size[0]}×{job.size[1]}, {job.queries} queries", models, "step", 3
            )


def inference_rows() -> Iterator[Row]:
    """From an image to its boxes, scores and full-size masks. Rounding may swap queries with equal scores."""
    for job in (Job(), Job(size=(333, 517), queries=900), Job(size=(800, 1333))):
        with ExitStack() as stack:
            models = _models(stack, job)
            if PEER in models:
                _check(models, "predict", 2e-2)
            name = f"v-CLR inference, {job.size[0]}×{job.size[1]}, {job.queries} queries"
            yield from _race(name, models, "predict", 3)


def _authors_layout(coco: Path, root: Path) -> None:
    """Some of the photos, each also standing in for its two views, as JPEG and as PNG."""
    content = read_json(coco / "annotations/instances_train2017.json")
    objects = [{**item, "category_id": 1} for item in content["annotations"] if not item["iscrowd"]]
    labelled = {item["image_id"] for item in objects}
    images = sorted((one for one in content["images"] if one["id"] in labelled), key=lambda one: one["id"])
    chosen = {image["id"]: image for image in images[:_LOADED]}
    objects = [item for item in objects if item["image_id"] in chosen]
    merged = {
        "images": [*chosen.values()],
        "annotations": objects,
        "categories": [{"id": 1, "name": "object"}],
    }
    write_json(root / "vCLR_voc_train2017_top10.json", merged)
    for name in (image["file_name"] for image in chosen.values()):
        photo = coco / "train2017" / name
        write_image(root / "coco/train2017_depth_cmap" / f"{photo.stem}.png", read_image(photo))
        for folder in (root / "coco/train2017", root / "coco/style_coco_train2017"):
            folder.mkdir(exist_ok=True)
            shutil.copy(photo, folder)


def loading_rows() -> Iterator[Row]:
    """From files to a training sample, under the release's flips, sizes and crops."""
    if not os.environ.get("SHAPEFIRST_DATA"):
        yield left_out("v-CLR data loading", "cpu", "SHAPEFIRST_DATA")
        return
    with ExitStack() as stack:
        root = Path(stack.enter_context(TemporaryDirectory()))
        _authors_layout(Path(os.environ["SHAPEFIRST_DATA"], "coco"), root)
        names = [PEER, *_HOSTS] if os.environ.get("VCLR_ROOT") else _HOSTS
        loaders = {who: _start(stack, who, "Loader", root) for who in names}
        _check(loaders, "first", 2e-2)
        yield from _race("v-CLR data loading, one image", loaders, "epoch", 5, _LOADED)
