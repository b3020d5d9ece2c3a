"""COCO's run-length masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask
from torch import Tensor

Rle = dict[str, Any]


def encode(masks: Tensor) -> list[Rle]:
    """Compress boolean masks (N, H, W), one at a time, into RLEs that JSON can hold."""
    rles = [coco_mask.encode(mask.T.contiguous().cpu().numpy().view(np.uint8).T) for mask in masks]
    return [{"size": rle["size"], "counts": rle["counts"].decode()} for rle in rles]


def annotation(mask: Rle) -> dict[str, Any]:
    """The fields of a COCO annotation that follow from its mask."""
    return {
        "bbox": coco_mask.toBbox(mask).tolist(),
        "area": int(coco_mask.area(mask)),
        "iscrowd": 0,
        "segmentation": mask,
    }


def from_segmentation(segmentation: Any, height: int, width: int) -> Rle:
    """The compressed RLE of a COCO `segmentation`: polygons, a list RLE or a compressed RLE."""
    if isinstance(segmentation, list):
        return coco_mask.merge(coco_mask.frPyObjects(segmentation, height, width))
    if isinstance(segmentation["counts"], list):
        return coco_mask.frPyObjects(segmentation, height, width)
    return segmentation


def overlaps(first: Sequence[Any], second: Sequence[Any]) -> np.ndarray:
    """The IoU (N, M) of two lists of compressed RLEs, or of two lists of [x, y, w, h] boxes."""
    if not first or not second:
        return np.zeros((len(first), len(second)))
    return coco_mask.iou(list(first), list(second), [0] * len(second))
