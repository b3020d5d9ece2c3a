"""A COCO file as one class of known objects, beside proposals and views."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from vclr.data.annotations import Instance, read_annotations, read_training_set
from vclr.data.classes import Known
from vclr.data.views import find_views

PROPOSAL = 1  # the label that marks a proposal until `PackVCLRInputs`; the host's transforms carry it along


@DATASETS.register_module()
class OpenWorldDataset(BaseDetDataset):
    """Paths are relative to `data_root`, unless they are absolute.

    Args:
        known: the labelled classes: their names, or "voc", "all" or "none". No other class is loaded.
        proposal_file: what `vclr propose` wrote, or any COCO file with masks and the same file names.
        views: folders that hold one view of every image.
        max_overlap: a proposal whose box IoU with a known object is above this is dropped.
        filter_cfg: `filter_empty_gt=True` leaves out the images with neither an object nor a proposal.
    """

    METAINFO = {"classes": ("object",), "palette": [(220, 20, 60)]}  # noqa: RUF012 (the host's idiom)

    def __init__(
        self,
        *,
        known: Known = "all",
        proposal_file: str | None = None,
        views: Sequence[str] = (),
        max_overlap: float = 0.5,
        **arguments: Any,
    ) -> None:
        self.known, self.max_overlap = known, max_overlap
        root = Path(arguments.get("data_root") or "")
        self.proposal_path = root / proposal_file if proposal_file else None
        self.view_folders = [root / folder for folder in ([views] if isinstance(views, str) else views)]
        super().__init__(**arguments)

    def load_data_list(self) -> list[dict[str, Any]]:
        if self.test_mode:
            images = read_annotations(Path(self.ann_file), self.known)
        else:
            images = read_training_set(Path(self.ann_file), self.known, self.proposal_path, self.max_overlap)
        names = [image.file_name for image in images]
        views = [find_views(folder, names) for folder in self.view_folders]
        return [
            {
                "img_id": image.id,
                "img_path": str(Path(self.data_prefix["img"], image.file_name)),
                "height": image.height,
                "width": image.width,
                "view_paths": [str(paths[index]) for paths in views],
                "instances": [_instance(item, 0) for item in image.instances if item.known and item.mask]
                + [_instance(item, PROPOSAL) for item in image.proposals],
            }
            for index, image in enumerate(images)
        ]

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or not (self.filter_cfg or {}).get("filter_empty_gt"):
            return self.data_list
        return [image for image in self.data_list if image["instances"]]


def _instance(item: Instance, label: int) -> dict[str, Any]:
    x, y, width, height = item.box
    box = [x, y, x + width, y + height]
    return {"bbox": box, "bbox_label": label, "mask": item.mask, "ignore_flag": int(item.crowd)}
