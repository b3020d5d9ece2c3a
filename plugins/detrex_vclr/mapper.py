"""From a dataset dict to the model's inputs, with one geometry for the image, its view and its targets."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Boxes, BoxMode, Instances
from torch import Tensor

from vclr.data import rle
from vclr.data.samples import draw_view, read_pixels


class ViewMapper:
    """Gives `image`, uint8 RGB (3, H, W), and in training also `view` and `instances`.

    `view` is the image itself or one of the dict's `views`, equally likely. `instances` has `gt_boxes`,
    `gt_classes`, `gt_masks` and `is_proposal`. Crowds and objects that a crop removes are left out.

    Args:
        augmentation: geometric transforms.
        augmentation_with_crop: others, which are used half of the time.
    """

    def __init__(
        self,
        *,
        augmentation: Sequence[Any],
        augmentation_with_crop: Sequence[Any] | None = None,
        is_train: bool = True,
    ) -> None:
        lists = [augmentation] if augmentation_with_crop is None else [augmentation, augmentation_with_crop]
        self.choices, self.is_train = [T.AugmentationList(list(steps)) for steps in lists], is_train

    def __call__(self, record: Mapping[str, Any]) -> dict[str, Any]:
        size = (record["height"], record["width"])
        natural = T.AugInput(read_pixels(record["file_name"], size))
        transform = self.choices[np.random.randint(len(self.choices))](natural)
        sample = {key: value for key, value in record.items() if key != "annotations"}
        sample["image"] = _as_tensor(natural.image)
        if self.is_train:
            view = draw_view(record.get("views", ()), size)
            sample["view"] = sample["image"] if view is None else _as_tensor(transform.apply_image(view))
            objects = [item for item in record.get("annotations", ()) if not item.get("iscrowd")]
            sample["instances"] = _instances(objects, transform, size, natural.image.shape[:2])
        return sample


def _as_tensor(pixels: np.ndarray) -> Tensor:
    return torch.from_numpy(pixels.copy()).permute(2, 0, 1)


def _instances(
    objects: Sequence[Mapping[str, Any]], transform: Any, before: tuple[int, int], after: tuple[int, int]
) -> Instances:
    corners = [BoxMode.convert(item["bbox"], item["bbox_mode"], BoxMode.XYXY_ABS) for item in objects]
    boxes = Boxes(torch.as_tensor(transform.apply_box(np.array(corners, float).reshape(-1, 4))))
    boxes.clip(after)
    masks = torch.zeros(len(objects), *after, dtype=torch.bool)
    for item, mask, visible in zip(objects, masks, boxes.nonempty(), strict=True):
        if visible:
            _draw(mask, item["segmentation"], transform, before)
    instances = Instances(
        after,
        gt_boxes=boxes,
        gt_classes=torch.zeros(len(objects), dtype=torch.int64),
        gt_masks=BitMasks(masks),
        is_proposal=torch.tensor([item.get("is_proposal", False) for item in objects], dtype=torch.bool),
    )
    filled = torch.from_numpy(masks.numpy().any((1, 2)))
    return instances if filled.all() else instances[filled]


def _draw(mask: Tensor, segmentation: Any, transform: Any, before: tuple[int, int]) -> None:
    """Polygons move as points and are drawn at the final size, which also clips them. RLEs move as pixels."""
    if not isinstance(segmentation, list):
        pixels = rle.decode(segmentation, *before).numpy().view(np.uint8)
        mask.copy_(torch.from_numpy(transform.apply_segmentation(np.ascontiguousarray(pixels)) > 0))
        return
    polygons = [transform.apply_coords(np.array(some, float).reshape(-1, 2)) for some in segmentation]
    points = np.concatenate(polygons)
    (left, top), (right, bottom) = (np.floor([points.min(0), points.max(0) + 2]).clip(0).astype(int)).tolist()
    if (window := mask[top:bottom, left:right]).numel():
        window.copy_(rle.decode([(some - (left, top)).ravel() for some in polygons], *window.shape))
