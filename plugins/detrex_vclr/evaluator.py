"""Open-world recall as a detectron2 evaluator."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.evaluation import DatasetEvaluator

from vclr.data.classes import Known
from vclr.evaluation.recall import Recall, as_table, with_novel_prefix


class OpenWorldEvaluator(DatasetEvaluator):
    """`vclr.evaluation.recall.Recall` for any detector, with or without masks.

    `annotations` is the full COCO file. The results are in [0, 1], under "novel", "known" and "all".
    `output_dir` is taken because detrex's configs set it; nothing is written there.
    """

    def __init__(
        self,
        *,
        annotations: str,
        known: Known,
        protocol: str = "vclr",
        max_dets: Sequence[int] = (1, 10, 100),
        output_dir: str | None = None,
    ) -> None:
        self.recall = Recall(annotations, known, protocol, max_dets)

    def reset(self) -> None:
        self.recall.reset()

    def process(self, inputs: Sequence[Mapping[str, Any]], outputs: Sequence[Mapping[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            found = output["instances"]
            masks = found.pred_masks if found.has("pred_masks") else None
            self.recall.add(sample["image_id"], found.pred_boxes.tensor, found.scores, masks)

    def evaluate(self) -> dict[str, dict[str, float]]:
        values = self.recall.compute()
        logging.getLogger("detectron2").info(
            f"Average recall, {self.recall.protocol} protocol:\n{as_table(values)}"
        )
        groups: dict[str, dict[str, float]] = {}
        for key, value in with_novel_prefix(values).items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = value
        return groups
