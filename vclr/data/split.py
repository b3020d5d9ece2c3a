"""One file of annotations as two: the known classes' and the novel ones'."""

import warnings
from pathlib import Path
from typing import Any

from shapefirst.errors import InputError
from vclr.data.classes import SETS, Known, coco_name, known_ids
from vclr.data.coco import Coco, read_coco


def split_annotations(path: Path, known: Known, collapse: bool = False) -> dict[str, Coco]:
    """COCO files under "known" and "novel", each with all images. `collapse` leaves each a single class."""
    coco = read_coco(path)
    chosen = known_ids({item["id"]: item["name"] for item in coco["categories"]}, known)
    if not 0 < len(chosen) < len(coco["categories"]):
        raise InputError(f"{known!r} names {len(chosen)} of the {len(coco['categories'])} classes of {path}")
    wanted = SETS.get(known, []) if isinstance(known, str) else []
    if absent := sorted(set(wanted) - {coco_name(item["name"]) for item in coco["categories"]}):
        warnings.warn(f"{path} has no class for these of {known}: {', '.join(absent)}", stacklevel=2)
    parts = {}
    for name, is_known in (("known", True), ("novel", False)):
        categories = [item for item in coco["categories"] if (item["id"] in chosen) == is_known]
        annotations: list[dict[str, Any]] = [
            {**item, "segmentation": item["segmentation"] or []}
            for item in coco["annotations"]
            if (item["category_id"] in chosen) == is_known
        ]
        if collapse:
            categories = [{"id": 1, "name": "object"}]
            annotations = [{**item, "category_id": 1} for item in annotations]
        parts[name] = {**coco, "categories": categories, "annotations": annotations}
    return parts
