"""The path of a view from its file to the model.

A view rides through the host's geometric transforms as channels 3 to 5 of the image, so that both get the
same flips, sizes and crops.
"""

from collections.abc import Mapping
from typing import Any

import cv2
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs
from mmdet.models.data_preprocessors import DetDataPreprocessor
from mmdet.registry import MODELS, TRANSFORMS
from mmdet.structures.bbox import get_box_tensor
from mmdet.structures.mask import BitmapMasks

from mmdet_vclr.dataset import PROPOSAL
from shapefirst.errors import InputError
from vclr.augment import AppearanceAugment
from vclr.data.samples import check_size, draw_view


@TRANSFORMS.register_module()
class LoadRandomView(BaseTransform):
    """Append the student's view to the BGR `img`: the image itself or one of its views, equally likely.

    Put it right after `LoadImageFromFile`, and only geometric transforms after it.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"]
        size = (results.get("height", image.shape[0]), results.get("width", image.shape[1]))
        check_size(results["img_path"], image, size)
        view = draw_view(results["view_paths"], size)
        results["img"] = cv2.merge([image, image if view is None else cv2.cvtColor(view, cv2.COLOR_RGB2BGR)])
        return results


@TRANSFORMS.register_module()
class PackVCLRInputs(PackDetInputs):
    """`PackDetInputs` that also parts `views` from `inputs`, sets `gt_instances.is_proposal`, and
    leaves out the objects whose boxes or masks have become empty."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        if len(packed["inputs"]) != 6:
            raise InputError("PackVCLRInputs found no view: put LoadRandomView after LoadImageFromFile")
        packed["inputs"], packed["views"] = packed["inputs"].split(3)
        truth = packed["data_samples"].gt_instances
        truth.is_proposal = truth.labels == PROPOSAL
        truth.labels = torch.zeros_like(truth.labels)
        truth.masks = BitmapMasks(truth.masks.to_ndarray(), truth.masks.height, truth.masks.width)  # drawn
        corners = get_box_tensor(truth.bboxes).numpy()
        filled = (truth.masks.to_ndarray().max((1, 2)) > 0) & (corners[:, 2:] > corners[:, :2]).all(1)
        if not filled.all():
            packed["data_samples"].gt_instances = truth[filled]
        return packed


@MODELS.register_module()
class VCLRDataPreprocessor(DetDataPreprocessor):
    """In training, `inputs` becomes a dict of the "natural" batch and the augmented "view" batch.

    `augment` holds the fields of `vclr.augment.AppearanceAugment`, or is False for none.
    """

    def __init__(self, *, augment: Mapping[str, Any] | bool | None = True, **arguments: Any) -> None:
        super().__init__(**arguments)
        fields = augment if isinstance(augment, Mapping) else {}
        self.augment = None if augment is False else AppearanceAugment(**fields)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        batch = super().forward({"inputs": data["inputs"], "data_samples": data["data_samples"]}, training)
        if training:
            if "views" not in data:
                raise InputError("the training pipeline must end in PackVCLRInputs")
            views = super().forward({"inputs": data["views"], "data_samples": None})["inputs"]
            if self.augment is not None:
                scale = (self.mean, self.std) if self._enable_normalize else ()
                for view, sample in zip(views, batch["data_samples"], strict=True):
                    visible = view[:, : sample.img_shape[0], : sample.img_shape[1]]
                    visible.copy_(self.augment(visible, *scale))
            batch["inputs"] = {"natural": batch["inputs"], "view": views}
        return batch
