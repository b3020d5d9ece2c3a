"""Boundary pretraining of a tiny ViT on scikit-image's sample photos and on rendered scenes."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data

from demo.steps import CONFIGS, run, sheet
from shapefirst.images import read_image, write_image
from shapefirst.scenes import random_solids, render

PHOTOS = ("astronaut", "brick", "camera", "coffee", "rocket")  # each CC0 or in the public domain
SCENES, SIDE = 3, 384


def train_boundaries(out: Path, work: Path) -> dict[str, Any]:
    """Write `boundary.safetensors` and `boundary_lines.png` in `out`, and return figures from the log."""
    images, folder, overlays, log = (
        work / "photos",
        work / "boundary",
        work / "overlays",
        work / "boundary.log",
    )
    for name in PHOTOS:
        write_image(images / f"{name}.png", Image.fromarray(getattr(data, name)()))
    random = np.random.default_rng(2)
    for index in range(SCENES):
        scene = Image.fromarray(render(random_solids(random, 9), 2 * SIDE).image)
        write_image(images / f"scene{index}.png", scene.reduce(2))

    config = CONFIGS / "dino" / "tiny_boundary.yaml"
    run(
        log,
        "dino-trainer",
        "train",
        "--config-file",
        config,
        "--output-dir",
        folder,
        f"train.dataset_path={images}",
    )
    (export,) = folder.glob("eval/*/teacher.safetensors")
    weights = shutil.copy(export, out / "boundary.safetensors")
    run(
        log,
        "dinov2-boundary",
        "lines",
        images,
        "--weights",
        weights,
        "--out",
        work / "lines.json",
        "--overlays",
        overlays,
    )
    write_image(
        out / "boundary_lines.png", sheet([read_image(path) for path in sorted(overlays.iterdir())], 4, SIDE)
    )

    first, *_, last = map(json.loads, (folder / "training_metrics.json").read_text().splitlines())
    return {"steps": last["iteration"] + 1, "first_step": first, "last_steps": last}
