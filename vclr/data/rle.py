"""COCO's run-length masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor

Rle = dict[str, Any]


def encode(masks: Tensor) -> list[Rle]:
    """Compress boolean masks (N, H, W), one at a time, into RLEs that JSON can hold."""
    return [_as_text(coco_mask.encode(mask.T.contiguous().cpu().numpy().view(np.uint8).T)) for mask in masks]


def _as_text(mask: Rle) -> Rle:
    return {"size": mask["size"], "counts": mask["counts"].decode()}


def annotation(mask: Rle) -> dict[str, Any]:
    """The fields of a COCO annotation that follow from its mask."""
    return {
        "bbox": coco_mask.toBbox(mask).tolist(),
        "area": int(coco_mask.area(mask)),
        "iscrowd": 0,
        "segmentation": mask,
    }


def drawable(segmentation: Any) -> Any:
    """A COCO `segmentation` less its polygons of under three points, or None if nothing is left."""
    if not isinstance(segmentation, list):
        return segmentation or None
    polygons = [segmentation] if segmentation and isinstance(segmentation[0], int | float) else segmentation
    return [
        polygon[:-1] if len(polygon) % 2 else polygon for polygon in polygons if len(polygon) >= 6
    ] or None


def fault(mask: Rle, size: list[int]) -> str | None:
    """Why an RLE is no mask of an image of `size` [H, W], if it is none."""
    mask["size"] = list(map(int, mask.get("size", size)))
    if mask["size"] != size:
        return f"has a mask of {mask['size'][1]}×{mask['size'][0]}, and its image is {size[1]}×{size[0]}"
    if isinstance(mask["counts"], list) and sum(mask["counts"]) != size[0] * size[1]:
        return "has a mask whose runs do not add up to its image's pixels"
    return None


def from_segmentation(segmentation: Any, height: int, width: int) -> Rle:
    """The compressed RLE of a COCO `segmentation`: polygons, a list RLE or a compressed RLE."""
    if isinstance(segmentation, list):
        polygons = drawable(segmentation) or [[0] * 6]
        return _as_text(coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))
    if isinstance(segmentation["counts"], list):
        return _as_text(coco_mask.frPyObjects(segmentation, *segmentation.get("size", (height, width))))
    return segmentation


def decode(segmentation: Any, height: int, width: int) -> Tensor:
    """A COCO `segmentation` of any kind as a boolean mask (height, width)."""
    return torch.from_numpy(coco_mask.decode(from_segmentation(segmentation, height, width)).view(bool))


def overlaps(first: Any, second: Any, crowds: Sequence[bool] | None = None) -> np.ndarray:
    """The IoU (N, M) of two lists of compressed RLEs, or of two lists of [x, y, w, h] boxes.

    Against those of `second` that are `crowds`, it is the share of the first that lies inside.
    """
    if not len(first) or not len(second):
        return np.zeros((len(first), len(second)))
    first, second = (
        list(some) if isinstance(some[0], dict) else np.array(some, float) for some in (first, second)
    )
    return coco_mask.iou(first, second, [0] * len(second) if crowds is None else list(map(int, crowds)))
