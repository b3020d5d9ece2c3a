"""Annotations as known and novel objects, and the training targets that they give."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shapefirst.errors import InputError
from shapefirst.limits import INSTANCES, check_limit
from vclr.data import rle
from vclr.data.classes import Known, known_ids
from vclr.data.coco import read_coco


@dataclass(slots=True)
class Instance:
    """An annotation: `box` is [x, y, w, h] in pixels, `mask` a COCO segmentation, `area` in pixels."""

    id: int | None
    box: list[float]
    mask: Any
    known: bool
    crowd: bool
    area: float | None = None


@dataclass(slots=True)
class ImageRecord:
    """An image, upright and `width` × `height` pixels, with its annotations and the proposals for it."""

    id: int
    file_name: str
    width: int
    height: int
    instances: list[Instance] = field(default_factory=list)
    proposals: list[Instance] = field(default_factory=list)


def read_annotations(path: Path, known: Known) -> list[ImageRecord]:
    """Every image of a COCO file with all its annotations, each marked as known or novel."""
    coco = read_coco(path)
    chosen = known_ids({item["id"]: item["name"] for item in coco["categories"]}, known)
    images = {
        item["id"]: ImageRecord(item["id"], item["file_name"], item["width"], item["height"])
        for item in coco["images"]
    }
    for item in coco["annotations"]:
        known_class, crowd = item["category_id"] in chosen, bool(item["iscrowd"])
        images[item["image_id"]].instances.append(
            Instance(item.get("id"), item["bbox"], item["segmentation"], known_class, crowd, item.get("area"))
        )
    return list(images.values())


def read_training_set(
    annotations: Path,
    known: Known,
    proposal_file: Path | None = None,
    max_overlap: float = 0.5,
    unlabelled_only: bool = False,
) -> list[ImageRecord]:
    """Images with what v-CLR trains on: their known objects, crowds aside, and their proposals.

    Proposals are found by file name. One whose box IoU with a known object is above `max_overlap` is dropped.
    With `unlabelled_only`, an image that has a known object gets no proposals.
    """
    images = read_annotations(annotations, known)
    for image in images:
        image.instances = [item for item in image.instances if item.known and not item.crowd]
    if known != "none" and not any(image.instances for image in images):
        raise InputError(f"{annotations} has no object of the known classes ({known!r})")
    _drop_maskless(annotations, images)
    if proposal_file is not None:
        proposed = read_annotations(proposal_file, "all")
        _drop_maskless(proposal_file, proposed)
        _attach(images, {image.file_name: image for image in proposed}, proposal_file, max_overlap)
    for image in images:
        if unlabelled_only and image.instances:
            image.proposals = []
        check_limit(
            f"the objects of {image.file_name}", len(image.instances) + len(image.proposals), INSTANCES
        )
    return images


def _drop_maskless(path: Path, images: list[ImageRecord]) -> None:
    maskless = [item.id for image in images for item in image.instances if not item.mask]
    if not maskless:
        return
    for image in images:
        image.instances = [item for item in image.instances if item.mask]
    message = f"{path} has {len(maskless)} annotations without a segmentation, first id {maskless[0]}"
    if not any(image.instances for image in images):
        raise InputError(f"{message}. Training needs masks")
    warnings.warn(f"{message}. They are not trained on", stacklevel=3)


def _attach(
    images: list[ImageRecord], proposed: dict[str, ImageRecord], path: Path, max_overlap: float
) -> None:
    names = {image.file_name for image in images}
    if names.isdisjoint(proposed):
        raise InputError(f"{path} lists none of the dataset's images, such as {images[0].file_name!r}")
    if extra := [image for name, image in proposed.items() if name not in names]:
        first = f"id {extra[0].id} ({extra[0].file_name})"
        warnings.warn(f"{path} lists {len(extra)} images that the dataset lacks, first {first}", stacklevel=3)
    if missing := sorted(names - proposed.keys()):
        warnings.warn(
            f"{path} lacks {len(missing)} of the dataset's images, first {missing[0]}", stacklevel=3
        )
    for image in images:
        if (other := proposed.get(image.file_name)) is None:
            continue
        if (other.width, other.height) != (image.width, image.height):
            raise InputError(
                f"{image.file_name} is {other.width}×{other.height} in {path}, "
                f"but {image.width}×{image.height} in the annotations"
            )
        iou = rle.overlaps([item.box for item in other.instances], [item.box for item in image.instances])
        image.proposals = [
            item for item, row in zip(other.instances, iou, strict=True) if (row <= max_overlap).all()
        ]
