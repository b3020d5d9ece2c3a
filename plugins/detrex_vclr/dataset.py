"""A COCO file as detectron2's dataset dicts: one class of known objects, beside proposals and views."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from vclr.data.annotations import Instance, read_annotations, read_training_set
from vclr.data.classes import Known
from vclr.data.samples import find_files


def load_dataset(
    *,
    annotations: str,
    images: str,
    is_train: bool = True,
    known: Known = "all",
    proposal_file: str | None = None,
    views: Sequence[str] = (),
    max_overlap: float = 0.5,
    unlabelled_only: bool = False,
    instead: str | None = None,
) -> list[dict[str, Any]]:
    """Each dict also has `views`, the paths of the image's views, and each annotation has `is_proposal`.

    Args:
        is_train: leave out the images with neither a known object nor a proposal. A test set has no targets.
        known: the labelled classes: their names, or a set such as "voc" or "all". No other class is loaded.
        proposal_file: what `vclr propose` wrote, or any COCO file with masks and the same file names.
        views: folders that hold one view of every image. A bare name may also lie beside `images`, or one
            level higher.
        max_overlap: a proposal whose box IoU with a known object is above this is dropped.
        unlabelled_only: use proposals only on the images that have no known object.
        instead: a folder of views to load in place of the images.
    """
    if is_train:
        proposals = Path(proposal_file) if proposal_file else None
        records = read_training_set(Path(annotations), known, proposals, max_overlap, unlabelled_only)
        records = [image for image in records if image.instances or image.proposals]
    else:
        records = read_annotations(Path(annotations), "none")
    folders = [Path(folder) for folder in ([views] if isinstance(views, str) else views)]
    files = find_files(records, Path(images), folders, Path(instead) if instead else None)
    return [
        {
            "image_id": image.id,
            "file_name": paths.image,
            "height": image.height,
            "width": image.width,
            "views": paths.views,
            "annotations": [_annotation(item, False) for item in image.instances if item.known]
            + [_annotation(item, True) for item in image.proposals],
        }
        for image, paths in zip(records, files, strict=True)
    ]


def _annotation(item: Instance, is_proposal: bool) -> dict[str, Any]:
    shape = {"bbox": item.box, "bbox_mode": BoxMode.XYWH_ABS, "segmentation": item.mask}
    return {**shape, "category_id": 0, "iscrowd": int(item.crowd), "is_proposal": is_proposal}


def register_dataset(name: str, *, annotations: str, images: str, **options: Any) -> None:
    """Make `load_dataset` with these arguments available to `get_detection_dataset_dicts` as `name`."""
    DatasetCatalog.register(name, partial(load_dataset, annotations=annotations, images=images, **options))
    MetadataCatalog.get(name).set(thing_classes=["object"], json_file=annotations, image_root=images)
