"""The path of a view from its file to the model.

A view rides through the host's geometric transforms as channels 3 to 5 of the image, so that both get the
same flips, sizes and crops.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import MODELS, TRANSFORMS

from mmdet_vclr.dataset import PROPOSAL
from shapefirst.errors import InputError
from shapefirst.images import read_image
from vclr.augment import AppearanceAugment


@TRANSFORMS.register_module()
class LoadRandomView(BaseTransform):
    """Append the student's view to the BGR `img`: the image itself or one of its views, equally likely.

    Put it right after `LoadImageFromFile`, and only geometric transforms after it.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, paths = results["img"], results["view_paths"]
        _check_size(results["img_path"], image, results)
        view, choice = image, np.random.randint(len(paths) + 1)
        if choice < len(paths):
            view = np.asarray(read_image(Path(paths[choice])))[..., ::-1]
            _check_size(paths[choice], view, results)
        results["img"] = np.concatenate([image, view], 2)
        return results


def _check_size(path: str, image: np.ndarray, results: Mapping[str, Any]) -> None:
    if image.shape[:2] != (results["height"], results["width"]):
        raise InputError(
            f"{path} is {image.shape[1]}×{image.shape[0]} once its EXIF orientation is applied, "
            f"but the annotations say {results['width']}×{results['height']}"
        )


@TRANSFORMS.register_module()
class PackVCLRInputs(PackDetInputs):
    """`PackDetInputs` that also parts `views` from `inputs`, and sets `gt_instances.is_proposal`."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        if len(packed["inputs"]) != 6:
            raise InputError("PackVCLRInputs found no view: put LoadRandomView after LoadImageFromFile")
        packed["inputs"], packed["views"] = packed["inputs"].split(3)
        truth = packed["data_samples"].gt_instances
        truth.is_proposal = truth.labels == PROPOSAL
        truth.labels = torch.zeros_like(truth.labels)
        return packed


@MODELS.register_module()
class VCLRDataPreprocessor(DetDataPreprocessor):
    """In training, `inputs` becomes a dict of the "natural" batch and the augmented "view" batch.

    `augment` holds the fields of `vclr.augment.AppearanceAugment`.
    """

    def __init__(self, *, augment: Mapping[str, Any] | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.augment = AppearanceAugment(**(augment or {}))

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        batch = super().forward({"inputs": data["inputs"], "data_samples": data["data_samples"]}, training)
        if training:
            if "views" not in data:
                raise InputError("the training pipeline must end in PackVCLRInputs")
            views = super().forward({"inputs": data["views"], "data_samples": None})["inputs"]
            for view, sample in zip(views, batch["data_samples"], strict=True):
                visible = view[:, : sample.img_shape[0], : sample.img_shape[1]]
                visible.copy_(self.augment(visible))
            batch["inputs"] = {"natural": batch["inputs"], "view": views}
        return batch
