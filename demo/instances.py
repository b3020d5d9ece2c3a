"""v-CLR on rendered scenes, through MMDetection's own train tool."""

import json
from itertools import cycle
from pathlib import Path
from typing import Any

import mmdet
import numpy as np
import torch
from mmdet.apis import inference_detector
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_pil_image
from torchvision.utils import draw_segmentation_masks

from demo.dataset import write_scenes
from demo.steps import CONFIGS, run, sheet
from mmdet_vclr import export_detector, load_detector
from shapefirst.images import read_image, write_image

SIZE, TRAIN_SCENES, VAL_SCENES, SHOWN = 128, 300, 60, 6
RECIPE = "vclr_dino_r18_scenes.py"
MIN_SCORE = 0.45  # of the masks in the picture
PALETTE = ["#ff2d55", "#00e5ff", "#ffea00", "#76ff03", "#e040fb", "#ff9100", "#2979ff", "#ffffff"]


def train_vclr(out: Path, work: Path) -> dict[str, Any]:
    """Write `vclr.safetensors` and `vclr_masks.png` in `out`, and return the recall of unlabelled objects."""
    scenes, folder, log = work / "scenes", work / "vclr", work / "vclr.log"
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

    export_detector(folder / RECIPE, Path((folder / "last_checkpoint").read_text()), out / "vclr.safetensors")
    model = load_detector(out / "vclr.safetensors")
    paths = sorted((scenes / "val").iterdir())[:SHOWN]
    pictures = [read_image(path) for path in paths] + [_overlay(model, path) for path in paths]
    write_image(out / "vclr_masks.png", sheet(pictures, SHOWN, 2 * SIZE))

    (scalars,) = folder.glob("*/vis_data/scalars.json")
    *_, trained, tested = map(json.loads, scalars.read_text().splitlines())
    recall = {key: value for key, value in tested.items() if key.startswith("novel/")}
    return {"steps": trained["step"], **recall}


def _overlay(model: Any, path: Path) -> Image.Image:
    """The scene in grey at twice its size, with the confident masks that repeat no better one."""
    image = read_image(path).resize((2 * SIZE, 2 * SIZE), Image.Resampling.BICUBIC)
    found = inference_detector(model, np.asarray(image)[..., ::-1]).pred_instances
    picture, colours = pil_to_tensor(image.convert("L").convert("RGB")), cycle(PALETTE)
    taken = torch.zeros(image.height, image.width, dtype=torch.bool)
    for mask in found.masks[found.scores > MIN_SCORE]:
        if (mask & taken).sum() < 0.3 * mask.sum():
            picture = draw_segmentation_masks(picture, mask & ~taken, 0.6, next(colours))
            taken |= mask
    return to_pil_image(picture)
