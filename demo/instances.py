"""v-CLR on rendered scenes, through MMDetection's own train tool."""

import json
from pathlib import Path
from typing import Any

import mmdet
from PIL import Image

from demo.dataset import write_scenes
from demo.steps import CONFIGS, run, sheet
from shapefirst.images import read_image, write_image
from vclr.overlay import overlay
from vclr.segmenter import Segmenter

SIZE, TRAIN_SCENES, VAL_SCENES, SHOWN = 128, 300, 60, 6
RECIPE = "vclr_dino_r18_scenes.py"
MIN_SCORE = 0.45  # of the masks in the picture


def train_vclr(out: Path, work: Path) -> dict[str, Any]:
    """Write `vclr.safetensors` and `vclr_masks.png` in `out`, and return the recall of unlabelled objects."""
    scenes, folder, log = work / "scenes", work / "vclr", work / "vclr.log"
    weights = out / "vclr.safetensors"
    write_scenes(scenes, "train", TRAIN_SCENES, size=SIZE, seed=0, depth=scenes / "depth")
    write_scenes(scenes, "val", VAL_SCENES, size=SIZE, seed=1)
    run(log, "vclr", "views", scenes / "train", "--kind", "edge", "--out", scenes / "edge")
    run(
        log,
        "vclr",
        "propose",
        scenes / "train",
        "--size",
        "320",
        "--cuts",
        "1",
        "--out",
        scenes / "proposals.json",
    )
    tool = Path(mmdet.__file__).parent / ".mim" / "tools" / "train.py"
    run(
        log,
        "python",
        tool,
        CONFIGS / "mmdet" / RECIPE,
        "--work-dir",
        folder,
        SCENES_ROOT=str(scenes),
    )

    run(log, "vclr", "export", (folder / "last_checkpoint").read_text(), "--out", weights, "--overwrite")
    segmenter = Segmenter(weights)
    shown = [read_image(path) for path in sorted((scenes / "val").iterdir())[:SHOWN]]
    pictures = shown + [_overlay(segmenter, image) for image in shown]
    write_image(out / "vclr_masks.png", sheet(pictures, SHOWN, 2 * SIZE))

    (scalars,) = folder.glob("*/vis_data/scalars.json")
    *_, trained, tested = map(json.loads, scalars.read_text().splitlines())
    recall = {key: value for key, value in tested.items() if key.startswith("novel/") and key.count("/") == 2}
    return {"steps": trained["step"], **recall}


def _overlay(segmenter: Segmenter, scene: Image.Image) -> Image.Image:
    image = scene.resize((2 * SIZE, 2 * SIZE), Image.Resampling.BICUBIC)
    found = segmenter(image)
    return overlay(image, found[found.scores > MIN_SCORE])
