"""The one reader of instance files: COCO's, and those of LVIS, Objects365 and UVO."""

from pathlib import Path
from typing import Any

from shapefirst.errors import InputError
from shapefirst.files import check_header, format_header, read_json

Coco = dict[str, Any]
PROPOSALS_HEADER = format_header("proposals", 1)
_FIELDS = {
    "categories": {"id", "name"},
    "images": {"id", "file_name", "width", "height"},
    "annotations": {"image_id", "category_id", "bbox"},
}


def read_coco(path: Path) -> Coco:
    """The file in COCO's layout, with `categories`, `images` and `annotations` that have their main fields.

    LVIS's images are named by their address, as in "val2017/000000000139.jpg". UVO's videos become their
    frames, numbered from 1 in the file's order.
    """
    coco = read_json(path)
    try:
        if isinstance(coco.get("info"), dict) and coco["info"].get("format") == PROPOSALS_HEADER["format"]:
            check_header(path, coco["info"], PROPOSALS_HEADER)
        coco.setdefault("annotations", [])
        if "images" not in coco and "videos" in coco:
            _videos_to_frames(coco)
        for image in coco["images"]:
            if "file_name" not in image and "coco_url" in image:
                image["file_name"] = "/".join(image["coco_url"].split("/")[-2:])
        for section, fields in _FIELDS.items():
            for item in coco[section]:
                if not item.keys() >= fields:
                    lacking = ", ".join(sorted(fields - item.keys()))
                    raise InputError(
                        f"{path}: the entry with id {item.get('id')} of {section} has no {lacking}"
                    )
        listed = {image["id"] for image in coco["images"]}
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a COCO instance file ({type(error).__name__}: {error})") from error
    if strays := [item["image_id"] for item in coco["annotations"] if item["image_id"] not in listed]:
        raise InputError(
            f"{path} has {len(strays)} annotations of unlisted images, first image id {strays[0]}"
        )
    return coco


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
