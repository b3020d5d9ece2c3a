"""From two JSON files to box and mask AR, for 5,000 images of 100 masks each, against pycocotools."""

import contextlib
import gc
import io
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.harness import Row, row
from shapefirst.files import write_json
from vclr.data import rle
from vclr.evaluation.recall import SIZES, Recall
from vclr.evaluation.results import evaluate_results

HEIGHT, WIDTH, DETECTIONS, CAPS = 480, 640, 100, (1, 10, 100)


def _outline(shape: np.ndarray, random: np.random.Generator) -> list[list[float]]:
    """A rough polygon in the ellipse `shape`, which is its centre and its two radii."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)[:, None]
    points = shape[:2] + shape[2:] * np.hstack([np.cos(angles), np.sin(angles)]) * random.uniform(
        0.85, 1, (24, 1)
    )
    return [points.clip(0, [WIDTH, HEIGHT]).round(2).ravel().tolist()]


def write_case(folder: Path, images: int) -> tuple[Path, Path]:
    """7 objects an image, of all sizes and 1% of them crowds. A third of the detections lie near one."""
    random = np.random.default_rng(0)

    def shapes(count: int) -> np.ndarray:
        radii = np.exp(random.uniform(np.log(5), np.log(150), (count, 1)) + random.normal(0, 0.3, (count, 2)))
        return np.hstack([random.uniform(0, [WIDTH, HEIGHT], (count, 2)), radii])

    def entry(image: int, outline: list[list[float]]) -> dict[str, Any]:
        return {
            "image_id": image,
            "category_id": 1,
            **rle.annotation(rle.from_segmentation(outline, HEIGHT, WIDTH)),
        }

    truth: list[dict[str, Any]] = []
    found = []
    for image in range(images):
        objects = shapes(random.geometric(1 / 7))
        for outline in (_outline(shape, random) for shape in objects):
            fields = {"id": len(truth) + 1, "segmentation": outline, "iscrowd": int(random.random() < 0.01)}
            truth.append(entry(image, outline) | fields)
        near = objects[random.integers(len(objects), size=DETECTIONS // 3)]
        near = near + np.tile(near[:, 2:], 2) * random.normal(0, 0.15, near.shape)
        for shape in np.vstack([near, shapes(DETECTIONS - len(near))]):
            detection = entry(image, _outline(shape, random)) | {"score": random.random()}
            found.append({key: value for key, value in detection.items() if key not in ("area", "iscrowd")})
    listed = [
        {"id": image, "file_name": f"{image}.jpg", "width": WIDTH, "height": HEIGHT}
        for image in range(images)
    ]
    write_json(
        folder / "truth.json",
        {
            "images": listed,
            "annotations": truth,
            "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        },
    )
    write_json(folder / "found.json", found)
    return folder / "truth.json", folder / "found.json"


def with_pycocotools(truth: Path, found: Path) -> dict[str, float]:
    """Its recall under our keys. Each file is read once."""
    values: dict[str, float] = {}
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO(truth)
        results = coco.loadRes(str(found))
        for kind in ("bbox", "segm"):
            evaluation = COCOeval(coco, results, kind)
            evaluation.evaluate()
            evaluation.accumulate()
            for suffix, line in zip(
                ["", *(f"/{size}" for size in SIZES)], evaluation.eval["recall"][:, 0].mean(0), strict=True
            ):
                values |= {f"{kind}/AR@{cap}{suffix}": value for cap, value in zip(CAPS, line, strict=True)}
    return values


def recall_rows(images: int = 5000, rounds: int = 2) -> list[Row]:
    """Both take turns. Each round also checks that they agree."""
    calls: dict[str, Callable[[Path, Path], dict[str, float]]] = {
        "ours": lambda truth, found: evaluate_results(Recall(truth, max_dets=CAPS), found),
        "pycocotools": with_pycocotools,
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    with TemporaryDirectory() as folder:
        files = write_case(Path(folder), images)
        for _ in range(rounds):
            values = {}
            for name, call in calls.items():
                gc.collect()
                began = time.perf_counter()
                values[name] = call(*files)
                seconds[name].append(time.perf_counter() - began)
            expected = values["pycocotools"]
            np.testing.assert_allclose(
                [values["ours"][key] for key in expected], list(expected.values()), atol=1e-9
            )
    return [row(f"box and mask recall of {images} images", "cpu", "s", seconds)]
