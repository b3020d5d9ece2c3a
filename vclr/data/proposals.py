"""Proposal files: COCO instance files with a score on each annotation."""

import glob
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from shapefirst.cli import progress
from shapefirst.files import check_header, check_same_settings, read_json, write_json
from shapefirst.images import find_images, read_image
from shapefirst.journal import open_journal, read_journal
from shapefirst.runtime import gather, rank, world_size
from vclr.data import rle
from vclr.data.coco import PROPOSALS_HEADER as HEADER

Proposer = Callable[[Image.Image], tuple[Tensor, Tensor]]
Entry = dict[str, Any]  # a COCO image with its annotations under "proposals"


def write_proposals(
    images: Path, out: Path, load_proposer: Callable[[], Proposer], settings: Mapping[str, Any]
) -> int:
    """Propose objects for each image that `out` lacks, and return how many images that was.

    A proposer maps an image to boolean masks (N, H, W) and scores (N,). Each result is appended to a journal
    beside `out` at once, so an interrupted run loses one image at most. The ranks share the work.
    """
    sources = find_images([images])
    info = {**HEADER, "settings": dict(settings)}
    done = _so_far(out, info).keys()
    missing = [name for name in sources if name not in done]
    gather(None)  # no rank writes before all have read
    if own := missing[rank() :: world_size()]:
        propose = load_proposer()
        journal = out.with_name(f"{out.name}.partial" + (f".{rank()}" if rank() else ""))
        add = open_journal(journal, read_journal(journal)[0] or info)
        for name in progress(own, "proposals"):
            add(_entry(name, read_image(sources[name]), propose))
    gather(None)
    if rank() == 0 and (journals := _journals(out)):
        entries = _so_far(out, info)
        write_json(out, as_coco([entries[name] for name in sorted(entries)], info))
        for journal in journals:
            journal.unlink()
    return len(missing)


def _journals(out: Path) -> list[Path]:
    found = out.parent.glob(f"{glob.escape(out.name)}.partial*")
    return [path for path in found if path.suffix == ".partial" or path.suffix[1:].isdigit()]


def _so_far(out: Path, info: Mapping[str, Any]) -> dict[str, Entry]:
    parts = [_finished(out, info), *(_journalled(journal, info) for journal in _journals(out))]
    return {entry["file_name"]: entry for part in parts for entry in part}


def _entry(name: str, image: Image.Image, propose: Proposer) -> Entry:
    masks, scores = propose(image)
    found = zip(map(rle.annotation, rle.encode(masks)), scores.tolist(), strict=True)
    proposals = [{**fields, "score": round(score, 5)} for fields, score in found if fields["area"]]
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
    header, entries = read_journal(journal)
    _check_info(journal, header, info)
    return entries


def as_coco(entries: list[Entry], info: Mapping[str, Any]) -> dict[str, Any]:
    """The content of a proposal file."""
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id, entry in enumerate(entries, 1):
        images.append({"id": image_id, **{key: entry[key] for key in ("file_name", "width", "height")}})
        for proposal in entry["proposals"]:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotations.append({**proposal, **ids})
    categories = [{"id": 1, "name": "object"}]
    return {"info": info, "images": images, "annotations": annotations, "categories": categories}
