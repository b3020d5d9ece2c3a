"""A COCO file as one class of known objects, beside proposals and views."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from vclr.data.annotations import Instance, read_annotations, read_training_set
from vclr.data.classes import Known
from vclr.data.samples import find_files

PROPOSAL = 1  # the label that marks a proposal until `PackVCLRInputs`; the host's transforms carry it along


@DATASETS.register_module()
class OpenWorldDataset(BaseDetDataset):
    """Paths are relative to `data_root`, unless they are absolute.

    Args:
        known: the labelled classes: their names, or a set such as "voc" or "all". No other class is loaded.
        proposal_file: what `vclr propose` wrote, or any COCO file with masks and the same file names.
        views: folders that hold one view of every image. A bare name may also lie beside the images' folder,
            or one level higher.
        instead: a folder of views to load in place of the images.
        unlabelled_only: use proposals only on the images that have no known object.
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
        instead: str | None = None,
        unlabelled_only: bool = False,
        **arguments: Any,
    ) -> None:
        self.known, self.max_overlap, self.unlabelled_only = known, max_overlap, unlabelled_only
        root = Path(arguments.get("data_root") or "")
        self.proposal_path = root / proposal_file if proposal_file else None

        def locate(folder: str) -> Path:
            return Path(folder) if "/" not in folder and not (root / folder).is_dir() else root / folder

        self.view_folders = [locate(folder) for folder in ([views] if isinstance(views, str) else views)]
        self.instead = locate(instead) if instead else None
        super().__init__(**arguments)

    def load_data_list(self) -> list[dict[str, Any]]:
        if self.test_mode:
            images = read_annotations(Path(self.ann_file), self.known)
        else:
            images = read_training_set(
                Path(self.ann_file), self.known, self.proposal_path, self.max_overlap, self.unlabelled_only
            )
        files = find_files(images, Path(self.data_prefix["img"]), self.view_folders, self.instead)
        return [
            {
                "img_id": image.id,
                "img_path": paths.image,
                "height": image.height,
                "width": image.width,
                "view_paths": paths.views,
                "instances": [_instance(item, 0) for item in image.instances if item.known and item.mask]
                + [_instance(item, PROPOSAL) for item in image.proposals],
            }
            for image, paths in zip(images, files, strict=True)
        ]

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or not (self.filter_cfg or {}).get("filter_empty_gt"):
            return self.data_list
        return [image for image in self.data_list if image["instances"]]


def _instance(item: Instance, label: int) -> dict[str, Any]:
    x, y, width, height = item.box
    box = [x, y, x + width, y + height]
    return {"bbox": box, "bbox_label": label, "mask": item.mask, "ignore_flag": int(item.crowd)}
