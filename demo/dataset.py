"""Rendered scenes as a COCO dataset, whose classes are colour and material."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from shapefirst.files import write_json
from shapefirst.images import write_image
from shapefirst.scenes import COLOURS, MATERIALS, random_solids, render
from vclr.data import rle
from vclr.data.views import colourise

CLASSES = [f"{colour} {material}" for colour in COLOURS for material in MATERIALS]


def write_scenes(
    root: Path, split: str, count: int, *, size: int, seed: int, depth: Path | None = None
) -> None:
    """Write `root/<split>/` and `root/<split>.json`, and colourised true depth in `depth` if given.

    Every scene has a red metal object.
    """
    random = np.random.default_rng(seed)
    images = []
    annotations: list[dict[str, Any]] = []
    for index in range(count):
        first, *others = random_solids(random, int(random.integers(3, 8)))
        solids = [replace(first, colour="red", material="metal"), *others]
        scene, name = render(solids, size), f"{index:04d}.png"
        write_image(root / split / name, Image.fromarray(scene.image))
        if depth is not None:
            write_image(depth / name, colourise(scene.depth))
        images.append({"id": index, "file_name": name, "width": size, "height": size})
        for solid, mask in zip(solids, rle.encode(torch.from_numpy(scene.masks)), strict=True):
            if coco_mask.area(mask):
                category = CLASSES.index(f"{solid.colour} {solid.material}")
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": index,
                        "category_id": category,
                        **rle.annotation(mask),
                    }
                )
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
    write_json(
        root / f"{split}.json", {"images": images, "annotations": annotations, "categories": categories}
    )
