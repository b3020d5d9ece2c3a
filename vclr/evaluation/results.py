"""Files of COCO results: a list of detections, each with its image, box, score and perhaps mask."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import numpy as np

from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.images import name_key
from vclr.data import rle
from vclr.data.annotations import ImageRecord
from vclr.evaluation.recall import Recall

if TYPE_CHECKING:  # it brings torchvision, which would double the start-up of `vclr evaluate`
    from vclr.inference import Instances

Result = dict[str, Any]


def as_results(found: "Instances", image_id: int, file_name: str) -> list[Result]:
    """One image's objects as results of category 1, with boxes as (x, y, w, h) in pixels."""
    boxes = [[left, top, right - left, bottom - top] for left, top, right, bottom in found.boxes.tolist()]
    shared = {"image_id": image_id, "file_name": file_name, "category_id": 1}
    return [
        {**shared, "bbox": box, "score": score, "segmentation": mask}
        for box, score, mask in zip(boxes, found.scores.tolist(), found.rles(), strict=True)
    ]


def evaluate_results(recall: Recall, path: Path) -> dict[str, float]:
    """The recall of the results in `path` over all annotated images, whatever their categories.

    A result with a `file_name` belongs to the image of that name, suffix aside; any other to its `image_id`.
    """
    results = read_json(path)
    if not isinstance(results, list):
        raise InputError(f"{path} is no list of COCO results; the annotations come first, the results second")
    recall.reset()
    by_image: dict[Any, list[Result]] = {image_id: [] for image_id in recall.images}
    id_of = _ids_by_name(recall.images)
    try:
        strays: list[Result] = []
        for result in results:
            image_id = id_of(result["file_name"]) if "file_name" in result else result["image_id"]
            by_image.get(image_id, strays).append(result)
        if strays:
            first = strays[0].get("file_name", strays[0].get("image_id"))
            raise InputError(
                f"{path} has {len(strays)} results for images that {recall.path} lacks, first {first!r}"
            )
        masked = sum(1 for result in results if result.get("segmentation"))
        if 0 < masked < len(results):
            raise InputError(f"only {masked} of the {len(results)} results in {path} have a segmentation")
        for image_id, found in by_image.items():
            _add(recall, recall.images[image_id], found, masked == len(results))
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} holds no COCO results ({type(error).__name__}: {error})") from error
    return recall.compute()


def _add(recall: Recall, image: ImageRecord, found: list[Result], masked: bool) -> None:
    masks = [
        rle.from_segmentation(item["segmentation"], image.height, image.width) for item in found if masked
    ]
    boxes = [
        item.get("bbox") or rle.annotation(masks[index])["bbox"] if masked else item["bbox"]
        for index, item in enumerate(found)
    ]
    scores = np.array([item["score"] for item in found], float)
    recall.add_coco(
        image.id, np.array(boxes, float).reshape(len(found), 4), scores, masks if masked else None
    )


def _ids_by_name(images: Mapping[int, ImageRecord]) -> Callable[[str], int | None]:
    """From a file name to its image's id: by its path, or else by its stem, if no other image has that."""
    paths = {name_key(image.file_name): image.id for image in images.values()}
    stems = Counter(PurePosixPath(key).name for key in paths)
    unique = {
        stem: image_id for key, image_id in paths.items() if stems[stem := PurePosixPath(key).name] == 1
    }
    return cache(lambda name: paths.get(name_key(name), unique.get(PurePosixPath(name).stem)))
