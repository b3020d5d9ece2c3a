"""The one reader of instance files: COCO's, and those of LVIS, Objects365 and UVO."""

import math
from pathlib import Path
from typing import Any

from shapefirst.errors import InputError
from shapefirst.files import check_header, format_header, read_json
from shapefirst.images import plain_name
from shapefirst.limits import PIXELS, check_limit
from vclr.data import rle

Coco = dict[str, Any]
PROPOSALS_HEADER = format_header("proposals", 1)
_FIELDS = {
    "categories": {"id", "name"},
    "images": {"id", "file_name", "width", "height"},
    "annotations": {"image_id", "category_id"},
}


def read_coco(path: Path) -> Coco:
    """The file in COCO's layout, whichever tool wrote it.

    Each annotation has a `bbox`, an `iscrowd` of 0 or 1, and a `segmentation` that can be drawn or is None.
    A class that is not listed becomes a nameless one. LVIS's images are named by their address, as in
    "val2017/000000000139.jpg". UVO's videos become their frames, numbered from 1 in the file's order.
    """
    coco = read_json(path)
    try:
        if isinstance(coco.get("info"), dict) and coco["info"].get("format") == PROPOSALS_HEADER["format"]:
            check_header(path, coco["info"], PROPOSALS_HEADER)
        coco["annotations"] = coco.get("annotations") or []
        if "images" not in coco and "videos" in coco:
            _videos_to_frames(coco)
        listed = coco.get("categories") or []
        used = dict.fromkeys(item.setdefault("category_id", 1) for item in coco["annotations"])
        unlisted = used.keys() - {category["id"] for category in listed}
        coco["categories"] = [*listed, *({"id": key, "name": ""} for key in used if key in unlisted)]
        for image in coco["images"]:
            if "file_name" not in image and "coco_url" in image:
                image["file_name"] = "/".join(image["coco_url"].split("/")[-2:])
        _check_fields(path, coco)
        images = _tidy_images(path, coco["images"])
        if strays := [item["image_id"] for item in coco["annotations"] if item["image_id"] not in images]:
            raise InputError(
                f"{path} has {len(strays)} annotations of unlisted images, first image id {strays[0]!r}"
            )
        for item in coco["annotations"]:
            if fault := _tidy_annotation(item, images[item["image_id"]]):
                raise InputError(f"{path}: the annotation with id {item.get('id')} {fault}")
    except InputError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path} is not a COCO instance file ({type(error).__name__}: {error})") from error
    return coco


def _check_fields(path: Path, coco: Coco) -> None:
    for section, fields in _FIELDS.items():
        for item in coco[section]:
            if lacking := [field for field in fields if item.get(field) is None]:
                raise InputError(
                    f"{path}: the entry with id {item.get('id')} of {section} has no {min(lacking)}"
                )


def _tidy_images(path: Path, images: list[dict[str, Any]]) -> dict[Any, dict[str, Any]]:
    by_id: dict[Any, dict[str, Any]] = {}
    for image in images:
        name, width, height = plain_name(image["file_name"]), int(image["width"]), int(image["height"])
        image.update(file_name=name, width=width, height=height)
        if by_id.setdefault(image["id"], image)["file_name"] != name:
            raise InputError(f"{path} gives {by_id[image['id']]['file_name']} and {name} the same id")
        if min(width, height) < 1:
            raise InputError(f"{path} gives {name} the size {width}×{height}")
        check_limit(f"{path}: the pixels of {name}", width * height, PIXELS)
    return by_id


def _tidy_annotation(item: dict[str, Any], image: dict[str, Any]) -> str | None:
    """Returns what is wrong with it, if that cannot be mended."""
    size, mask = [image["height"], image["width"]], rle.drawable(item.get("segmentation"))
    if isinstance(mask, dict) and (fault := rle.fault(mask, size)):
        return fault
    if not item.get("bbox") and mask is None:
        return "has neither a bbox nor a segmentation"
    box = item.get("bbox") or rle.annotation(rle.from_segmentation(mask, *size))["bbox"]
    try:
        x, y, width, height = map(float, box)
    except (TypeError, ValueError):
        return f"has the bbox {box!r}, and not four numbers"
    if isinstance(item.get("area"), str):
        item["area"] = float(item["area"])
    if not math.isfinite(x + y + width + height):
        return "has a bbox that is not finite"
    # CVAT marks every mask that was painted, and not outlined, as a crowd.
    painted = isinstance(mask, dict) and "occluded" in (item.get("attributes") or ())
    item["iscrowd"] = 0 if painted else int(item.get("iscrowd") or 0)
    item["bbox"] = [min(x, x + width), min(y, y + height), abs(width), abs(height)]  # dragged up or leftwards
    item["segmentation"] = mask
    return None


def _videos_to_frames(coco: Coco) -> None:
    """A video lists its frames' files; a track has a box and a mask for each frame, or null."""
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    first = {}
    for video in coco.pop("videos"):
        first[video["id"]] = len(images) + 1
        for name in video["file_names"]:
            images.append(
                {"id": len(images) + 1, "file_name": name, "width": video["width"], "height": video["height"]}
            )
    for track in coco["annotations"]:
        for frame, (box, mask) in enumerate(zip(track["bboxes"], track["segmentations"], strict=False)):
            if box and mask:
                ids = {"id": len(annotations) + 1, "image_id": first[track["video_id"]] + frame}
                kind = {"category_id": track["category_id"], "iscrowd": track.get("iscrowd", 0)}
                area = {"area": track["areas"][frame]} if track.get("areas") else {}
                annotations.append({**ids, **kind, **area, "bbox": box, "segmentation": mask})
    coco.update(images=images, annotations=annotations)
