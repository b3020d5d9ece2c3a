"""Open-world recall as an MMDetection metric."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from shapefirst.errors import InputError
from shapefirst.images import read_image
from vclr.data.classes import Known
from vclr.evaluation.recall import Recall, as_table, with_novel_prefix


@METRICS.register_module()
class OpenWorldRecall(BaseMetric):
    """`vclr.evaluation.recall.Recall` for any detector, with or without masks.

    `ann_file` is the full COCO file. With `known="none"` every object counts as novel.
    """

    default_prefix = ""

    def __init__(
        self,
        *,
        ann_file: str,
        known: Known,
        protocol: str = "vclr",
        max_dets: Sequence[int] = (1, 10, 100),
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.recall = Recall(ann_file, known, protocol, max_dets)

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            image, found = self.recall.images.get(sample["img_id"]), sample["pred_instances"]
            if image is None or (image.height, image.width) != tuple(sample["ori_shape"]):
                raise InputError(
                    f"ann_file has no image {sample['img_id']} of the size of {sample['img_path']}"
                )
            if sample.get("img_path"):  # older OpenCV fills a torn JPEG with grey, and goes on
                read_image(Path(sample["img_path"]))
            self.recall.add(image.id, found["bboxes"], found["scores"], found.get("masks"))

    def evaluate(self, size: int) -> dict[str, float]:
        """The recall over all ranks, in which an image that the sampler repeats counts once."""
        return self.compute_metrics([])

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        values = self.recall.compute()
        self.recall.reset()
        print_log(f"Average recall, {self.recall.protocol} protocol:\n{as_table(values)}", "current")
        if self.prefix:
            return {f"{self.prefix}/{key}": value for key, value in values.items()}
        return with_novel_prefix(values)
