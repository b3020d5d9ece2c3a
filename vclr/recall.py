"""Class-agnostic average recall under the `vclr` protocol.

Only novel objects are ground truth. A detection of a known object is a false positive, which uses up one
of the image's top k. Matching is COCO's, and recall pools all instances.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from vclr.data import rle
from vclr.data.annotations import ImageRecord

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
Ranks = dict[str, np.ndarray]


def match_ranks(iou: np.ndarray) -> np.ndarray:
    """The rank (10, G) of the detection that finds each of G objects at each threshold, or infinity.

    `iou` is (D, G), with the detections best first. Each takes the free object that it overlaps most, the
    last one on a tie.
    """
    ranks = np.full((len(IOU_THRESHOLDS), iou.shape[1]), np.inf)
    for rank in np.flatnonzero((iou >= IOU_THRESHOLDS[0]).any(1)):
        free = np.where(np.isinf(ranks), iou[rank], -1)
        best = free.shape[1] - 1 - free[:, ::-1].argmax(1)
        found = free.max(1) >= IOU_THRESHOLDS
        ranks[found, best[found]] = rank
    return ranks


def image_ranks(image: ImageRecord, boxes: np.ndarray, masks: Sequence[rle.Rle] | None = None) -> Ranks:
    """`match_ranks` of one image's novel objects, under "bbox" and, given masks, "segm".

    The detections, best first, are `boxes` (D, 4) as pixel (x₁, y₁, x₂, y₂) and D `masks` of the image's
    size. Crowds are not objects, and an object without a mask counts for boxes only.
    """
    objects = [item for item in image.instances if not item.known and not item.crowd]
    detected = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1).tolist()
    ranks = {"bbox": match_ranks(rle.overlaps(detected, [item.box for item in objects]))}
    if masks is not None:
        outlines = [
            rle.from_segmentation(item.mask, image.height, image.width) for item in objects if item.mask
        ]
        ranks["segm"] = match_ranks(rle.overlaps(masks, outlines))
    return ranks


def average_recall(images: Iterable[Ranks], max_dets: Sequence[int]) -> dict[str, float]:
    """Pool `image_ranks` into values such as "bbox/AR@100", in [0, 1]. A kind with no object is left out."""
    pooled: dict[str, list[np.ndarray]] = {}
    for image in images:
        for kind, ranks in image.items():
            if ranks.size:
                pooled.setdefault(kind, []).append(ranks)
    return {
        f"{kind}/AR@{cap}": float((np.concatenate(parts, 1) < cap).mean())
        for kind, parts in sorted(pooled.items())
        for cap in max_dets
    }
