"""Masked depth modeling on rendered scenes, as a simulated stereo camera measures them."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from demo.steps import CONFIGS, run
from depth_mdm.completer import Completer
from depth_mdm.evaluation import evaluate
from depth_mdm.frames import find_frames
from shapefirst.depth import as_depth, write_depth
from shapefirst.images import write_image
from shapefirst.scenes import HALF_VIEW, random_solids, render

SIDE, BASELINE = 160, "0.5"  # pixels, and metres: the scenes are about 11 metres away


def write_frames(root: Path, count: int, *, size: int, seed: int) -> Path:
    """Fill `root` with `rgb/`, clean `depth/` in millimetres and `intrinsics.txt`, and return it."""
    random = np.random.default_rng(seed)
    for index in range(count):
        scene = render(random_solids(random, 8), size)
        write_image(root / "rgb" / f"{index}.png", Image.fromarray(scene.image))
        write_depth(root / "depth" / f"{index}.png", as_depth(scene.depth))
    np.savetxt(root / "intrinsics.txt", [size / 2 / HALF_VIEW] * 2 + [(size - 1) / 2] * 2)
    return root


def train_depth(out: Path, work: Path) -> dict[str, Any]:
    """Write `mdm.safetensors` and `mdm_depth.jpg` in `out`, and return the errors on unseen scenes."""
    log, folder = work / "depth.log", work / "depth"
    for seed, (split, count) in enumerate((("train", 100), ("val", 10))):
        clean = write_frames(folder / f"clean_{split}", count, size=SIDE, seed=seed)
        run(log, "depth-mdm", "simulate", clean, "--baseline", BASELINE, "--out", folder / split)
    options = "--config-file", CONFIGS / "depth" / "tiny.yaml", "--output-dir", folder / "run"
    run(log, "dino-trainer", "train", *options, f"train.dataset_path={folder / 'train'}")
    (export,) = folder.glob("run/eval/*/teacher.safetensors")
    weights = shutil.copy(export, out / "mdm.safetensors")
    run(log, "depth-mdm", "complete", folder / "val", "--weights", weights, "--out", folder / "completed")
    shutil.copy(min(folder.glob("completed/**/*.picture.jpg")), out / "mdm_depth.jpg")
    results = evaluate(Completer(weights), find_frames(folder / "val"))
    return {
        f"{regime}_rmse": {method: parts["all"][method]["rmse"] for method in ("model", "nearest", "smooth")}
        for regime, parts in results.items()
    }
