"""Open-world recall as an MMDetection metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from shapefirst.errors import InputError
from vclr.data import rle
from vclr.data.annotations import read_annotations
from vclr.data.classes import Known
from vclr.recall import Ranks, average_recall, image_ranks


@METRICS.register_module()
class OpenWorldRecall(BaseMetric):
    """Box and mask AR of the classes that are not `known`, under the `vclr` protocol.

    `ann_file` is the full COCO file. With `known="none"` every object counts.
    """

    default_prefix = "novel"

    def __init__(
        self, *, ann_file: str, known: Known, max_dets: Sequence[int] = (1, 10, 100), **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self.images = {image.id: image for image in read_annotations(Path(ann_file), known)}
        self.max_dets = max_dets
        if all(item.known or item.crowd for image in self.images.values() for item in image.instances):
            raise InputError(f"{ann_file} has no novel object when known={known!r}; known='none' counts all")

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            image, found = self.images.get(sample["img_id"]), sample["pred_instances"]
            if image is None or (image.height, image.width) != tuple(sample["ori_shape"]):
                raise InputError(
                    f"ann_file has no image {sample['img_id']} of the size of {sample['img_path']}"
                )
            best = found["scores"].sort(descending=True, stable=True).indices[: max(self.max_dets)]
            masks = rle.encode(found["masks"][best]) if "masks" in found else None
            self.results.append(image_ranks(image, found["bboxes"][best].double().cpu().numpy(), masks))

    def compute_metrics(self, results: list[Ranks]) -> dict[str, float]:
        return average_recall(results, self.max_dets)
