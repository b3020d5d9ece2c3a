"""Proposal files: COCO instance files with a score on each annotation."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from shapefirst.cli import progress
from shapefirst.files import check_header, check_same_settings, format_header, read_json, write_json
from shapefirst.images import find_images, read_image
from vclr.data import rle

HEADER = format_header("proposals", 1)
Proposer = Callable[[Image.Image], tuple[Tensor, Tensor]]
Entry = dict[str, Any]  # a COCO image with its annotations under "proposals"


def write_proposals(
    images: Path, out: Path, load_proposer: Callable[[], Proposer], settings: Mapping[str, Any]
) -> int:
    """Propose objects for each image that `out` lacks, and return how many images that was.

    A proposer maps an image to boolean masks (N, H, W) and scores (N,). Each result is appended to
    `<out>.partial` at once, so an interrupted run loses one image at most.
    """
    sources = find_images([images])
    info = {**HEADER, "settings": dict(settings)}
    journal = out.with_name(out.name + ".partial")
    done = {entry["file_name"]: entry for entry in _finished(out, info) + _journalled(journal, info)}
    missing = [name for name in sources if name not in done]
    if missing:
        propose = load_proposer()
        if not journal.exists():
            write_json(journal, info)
        with journal.open("a", encoding="utf-8") as lines:
            for name in progress(missing, "proposals"):
                done[name] = _entry(name, read_image(sources[name]), propose)
                print(json.dumps(done[name]), file=lines, flush=True)
    if journal.exists():
        write_json(out, _as_coco([done[name] for name in sorted(done)], info))
        journal.unlink()
    return len(missing)


def _entry(name: str, image: Image.Image, propose: Proposer) -> Entry:
    masks, scores = propose(image)
    proposals = [
        {**rle.annotation(mask), "score": round(score, 5)}
        for mask, score in zip(rle.encode(masks), scores.tolist(), strict=True)
    ]
    return {"file_name": name, "width": image.width, "height": image.height, "proposals": proposals}


def _check_info(path: Path, stored: Any, info: Mapping[str, Any]) -> None:
    check_header(path, stored, HEADER)
    check_same_settings(path, stored["settings"], info["settings"])


def _finished(out: Path, info: Mapping[str, Any]) -> list[Entry]:
    if not out.exists():
        return []
    coco = read_json(out)
    _check_info(out, coco.get("info") if isinstance(coco, dict) else None, info)
    entries = {image["id"]: {**image, "proposals": []} for image in coco["images"]}
    for annotation in coco["annotations"]:
        entries[annotation["image_id"]]["proposals"].append(annotation)
    return list(entries.values())


def _journalled(journal: Path, info: Mapping[str, Any]) -> list[Entry]:
    if not journal.exists():
        return []
    with journal.open("r+b") as file:
        *lines, torn = file.read().split(b"\n")
        _check_info(journal, json.loads(lines[0]) if lines else None, info)
        file.truncate(file.tell() - len(torn))
    return [json.loads(line) for line in lines[1:]]


def _as_coco(entries: list[Entry], info: Mapping[str, Any]) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, entry in enumerate(entries, 1):
        images.append({"id": image_id, **{key: entry[key] for key in ("file_name", "width", "height")}})
        for proposal in entry["proposals"]:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotations.append({**proposal, **ids})
    categories = [{"id": 1, "name": "object"}]
    return {"info": info, "images": images, "annotations": annotations, "categories": categories}
