"""Proposals that another program made, such as CutLER, as a proposal file of ours."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torchvision.ops import box_convert, nms

from shapefirst.errors import InputError
from shapefirst.files import read_json, write_json
from vclr.data import rle
from vclr.data.coco import PROPOSALS_HEADER, read_coco
from vclr.data.proposals import as_coco


def import_proposals(source: Path, annotations: Path | None, out: Path, *, nms_iou: float, top: int) -> int:
    """Keep each image's `top` best masks after box NMS at `nms_iou`, and return how many that is in all.

    `source` is a detector's list of COCO results, whose image ids are those of `annotations`, or a COCO file
    of pseudo-labels with its own images. Without scores, the file's order is the ranking.
    """
    content = read_json(source)
    if not isinstance(content, list):
        coco = read_coco(source)
        images, found = coco["images"], coco["annotations"]
    elif annotations is None:
        raise InputError(
            f"{source} names its images by id alone: give the file that lists them as --annotations"
        )
    else:
        images, found = read_coco(annotations)["images"], content
    by_image: dict[Any, list[dict[str, Any]]] = {image["id"]: [] for image in images}
    try:
        _leave_out(
            source, found, [item for item in found if item["image_id"] not in by_image], "of unlisted images"
        )
        _leave_out(
            source, found, [item for item in found if not item.get("segmentation")], "without a segmentation"
        )
        for item in found:
            if item.get("segmentation") and item["image_id"] in by_image:
                by_image[item["image_id"]].append(item)
        entries = [
            {**image, "proposals": _best(image, by_image[image["id"]], nms_iou, top)} for image in images
        ]
    except (KeyError, TypeError) as error:
        raise InputError(f"{source} holds no COCO results ({type(error).__name__}: {error})") from error
    settings = {"model": f"imported from {source.name}", "nms_iou": nms_iou, "top": top}
    write_json(out, as_coco(entries, {**PROPOSALS_HEADER, "settings": settings}))
    return sum(len(entry["proposals"]) for entry in entries)


def _leave_out(source: Path, found: list[Any], faulty: list[Any], fault: str) -> None:
    if faulty:
        message = f"{source} has {len(faulty)} proposals {fault}, first image id {faulty[0]['image_id']}"
        if len(faulty) == len(found):
            raise InputError(f"{message}, and no others")
        warnings.warn(f"{message}. They are left out", stacklevel=3)


def _best(
    image: dict[str, Any], found: list[dict[str, Any]], nms_iou: float, top: int
) -> list[dict[str, Any]]:
    size, proposals = [image["height"], image["width"]], []
    for item in found:
        mask = rle.from_segmentation(item["segmentation"], *size)
        if list(mask["size"]) != size:
            raise InputError(
                f"a mask for {image['file_name']} has the size {mask['size']}, and the image {size}"
            )
        if (fields := rle.annotation(mask))["area"]:
            proposals.append(
                {**fields, "bbox": item.get("bbox") or fields["bbox"], "score": item.get("score", 1.0)}
            )
    proposals.sort(key=lambda item: -item["score"])
    boxes = torch.tensor([item["bbox"] for item in proposals], dtype=torch.float32).view(-1, 4)
    keep = nms(box_convert(boxes, "xywh", "xyxy"), -torch.arange(len(boxes)).float(), nms_iou)
    return [proposals[index] for index in keep[:top].tolist()]
