"""Class-agnostic average recall: the one implementation behind `vclr evaluate` and both hosts."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor

from shapefirst.errors import InputError
from shapefirst.runtime import gather
from vclr.data import rle
from vclr.data.annotations import ImageRecord, Instance, read_annotations
from vclr.data.classes import Known
from vclr.evaluation.matching import forgive, match_ranks

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # pixels, ends included
COUNTS = {"1to3": (1, 3), "4to6": (4, 6), "7to9": (7, 9), "10up": (10, np.inf)}  # novel objects in the image
_SUBSETS = ("known/{}", "all/{}", "{}", *(f"{{}}/{size}" for size in SIZES))  # the last four are novel
_NOVEL = 2
_OLN_DETECTIONS = 1500


class _Matches(NamedTuple):
    ranks: np.ndarray  # (subsets, thresholds, G)
    counted: np.ndarray  # (subsets, G)


class Recall:
    """Box and mask AR over IoU 0.5 to 0.95, pooled over all objects. Crowds are never objects.

    Args:
        annotations: a COCO, LVIS, Objects365 or UVO file with all its classes.
        known: the classes that were labelled in training. With "none" every object is novel.
        protocol: under "vclr" a detection of a known object uses up one of the image's top k; under "oln"
            it is taken out before they are counted.
        max_dets: the values of k.
    """

    def __init__(
        self,
        annotations: Path | str,
        known: Known = "none",
        protocol: str = "vclr",
        max_dets: Sequence[int] = (1, 10, 100),
    ) -> None:
        if protocol not in ("vclr", "oln"):
            raise InputError(f"protocol must be 'vclr' or 'oln', not {protocol!r}")
        if not max_dets or min(max_dets) < 1:
            raise InputError(f"max_dets must be positive numbers, not {list(max_dets)}")
        self.path, self.protocol, self.max_dets = Path(annotations), protocol, sorted(set(max_dets))
        self.limit = max(self.max_dets[-1], _OLN_DETECTIONS if protocol == "oln" else 0)
        self.images = {image.id: image for image in read_annotations(self.path, known)}
        objects = [item for image in self.images.values() for item in image.instances if not item.crowd]
        if all(item.known for item in objects):
            raise InputError(
                f"{annotations} has no novel object when known={known!r}; known='none' counts all"
            )
        self.has_masks = any(item.mask for item in objects)
        self.reset()

    def reset(self) -> None:
        """Forget all images that were added."""
        self._matches: dict[int, dict[str, _Matches]] = {}

    def add(
        self, image_id: int, boxes: Tensor, scores: Tensor, masks: Tensor | Sequence[rle.Rle] | None = None
    ) -> None:
        """Take all detections of one image, in any order. Add an image with none too: its objects are missed.

        Args:
            boxes: (N, 4) as (x₁, y₁, x₂, y₂), in pixels of the annotated image.
            scores: (N,).
            masks: boolean (N, H, W) at that image's size, or N compressed RLEs.
        """
        corners = boxes.detach().double().cpu().numpy().reshape(-1, 4)
        sides = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        self.add_coco(image_id, sides, scores.detach().double().cpu().numpy(), masks)

    def add_coco(
        self, image_id: int, boxes: np.ndarray, scores: np.ndarray, masks: Tensor | Sequence[rle.Rle] | None
    ) -> None:
        """`add` for arrays, with the boxes as COCO's (x, y, w, h)."""
        if (image := self.images.get(image_id)) is None:
            raise InputError(f"{self.path} has no image {image_id!r}")
        if len(boxes) != len(scores) or (masks is not None and len(masks) != len(scores)):
            raise InputError(f"image {image_id} needs one box, and one mask if any, for each of its scores")
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            raise InputError(f"a box or a score of image {image_id} is not finite")
        best = np.argsort(-scores, kind="stable")[: self.limit]
        items = image.instances
        outlines = [
            item.mask and rle.from_segmentation(item.mask, image.height, image.width) for item in items
        ]
        areas = np.array([_area(item, outline) for item, outline in zip(items, outlines, strict=True)])
        matches = {"bbox": self._match(boxes[best], [item.box for item in items], items, areas)}
        if masks is not None and self.has_masks:  # an object without a mask counts for boxes only
            drawn = [index for index, outline in enumerate(outlines) if outline]
            found, truth = _as_rles(masks, best.tolist(), image), [outlines[index] for index in drawn]
            matches["segm"] = self._match(found, truth, [items[index] for index in drawn], areas[drawn])
        self._matches[image_id] = matches

    def _match(self, found: Any, truth: Any, items: Sequence[Instance], areas: np.ndarray) -> _Matches:
        known, crowd = np.array([(item.known, item.crowd) for item in items], bool).reshape(-1, 2).T
        sized = [~known & (low <= areas) & (areas <= high) for low, high in SIZES.values()]
        counted = np.array([known, np.ones_like(known), ~known, *sized]) & ~crowd
        iou = rle.overlaps(found, truth, crowd.tolist())
        ranks = match_ranks(iou * ~crowd, counted)
        if self.protocol == "oln":
            forgive(ranks, iou, counted, np.array([~known, np.zeros_like(known), *[known] * 4]), crowd)
        return _Matches(ranks, counted)

    def compute(self) -> dict[str, float]:
        """Recall in [0, 1] over the images that any rank added. Every rank must call this, and gets the same.

        "bbox/AR@100" and "segm/AR@100" are for novel objects; a suffix from `SIZES` or `COUNTS`, as in
        "bbox/AR@100/small", narrows them. If there are known objects, "known/…" and "all/…" follow. What has
        no object is left out.
        """
        images = {key: value for part in gather(self._matches) for key, value in part.items()}
        results = {}
        for kind in ("bbox", "segm"):
            if not (parts := [image[kind] for image in images.values() if kind in image]):
                continue
            ranks, counted = (np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True))
            company = np.concatenate(
                [np.full(part.counted.shape[1], part.counted[_NOVEL].sum()) for part in parts]
            )
            pooled = {name: ranks[row][:, counted[row]] for row, name in enumerate(_SUBSETS)}
            if not pooled["known/{}"].size:
                del pooled["all/{}"]
            for name, (low, high) in COUNTS.items():
                pooled[f"{{}}/{name}"] = ranks[_NOVEL][
                    :, counted[_NOVEL] & (low <= company) & (company <= high)
                ]
            for name, some in pooled.items():
                for cap in self.max_dets if some.size else ():
                    results[name.format(f"{kind}/AR@{cap}")] = float((some < cap).mean())
        return results


def _area(item: Instance, outline: rle.Rle | None) -> float:
    if item.area is not None:
        return item.area
    return coco_mask.area(outline) if outline else item.box[2] * item.box[3]


def _as_rles(masks: Tensor | Sequence[rle.Rle], chosen: Sequence[int], image: ImageRecord) -> list[rle.Rle]:
    if isinstance(masks, Tensor):
        found = [rle.encode(masks[index, None].to(torch.bool))[0] for index in chosen]
    else:
        found = [masks[index] for index in chosen]
    for height, width in {tuple(mask["size"]) for mask in found} - {(image.height, image.width)}:
        raise InputError(
            f"a mask for {image.file_name} is {width}×{height}, "
            f"but the annotations say {image.width}×{image.height}"
        )
    return found


def with_novel_prefix(results: Mapping[str, float]) -> dict[str, float]:
    """`Recall.compute`'s values as the hosts log them: the keys of novel objects begin with "novel/"."""
    return {
        key if key.startswith(("known/", "all/")) else f"novel/{key}": value for key, value in results.items()
    }


def as_table(results: Mapping[str, float]) -> str:
    """`Recall.compute`'s values in percent, with one line for each subset of the objects."""
    rows: dict[str, dict[str, float]] = {}
    for key, value in with_novel_prefix(results).items():
        group, kind, cap, *subset = key.split("/")
        rows.setdefault(" ".join([group, *subset]), {})[f"{kind}/{cap}"] = value
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [["%", *columns]]
    for name in sorted(rows, key=lambda name: not name.startswith("novel")):
        lines.append(
            [name, *(f"{100 * rows[name][key]:.1f}" if key in rows[name] else "" for key in columns)]
        )
    return "\n".join(f"{name:<13}" + "".join(f"{cell:>13}" for cell in cells) for name, *cells in lines)
