"""`detrex_vclr`, as either of its trainers calls it."""

import os
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, Boxes, Instances

from benchmarks.detection.job import CONFIGS, RECIPE, Job, summary
from detrex_vclr import ViewMapper


def recipe(datasets: Path = Path()) -> Any:
    """The config, for the authors' layout under `datasets`."""
    os.environ["VCLR_DATASETS"] = str(datasets)
    return LazyConfig.load(str(CONFIGS / "detrex" / RECIPE))


class Model:
    def __init__(self, job: Job) -> None:
        config = recipe()
        config.model.transformer.queries, config.model.mask_head = job.queries, job.head
        config.model.weights = job.weights and str(job.weights)
        self.model = instantiate(config.model)
        config.optimizer.params.model = self.model
        self.optimizer = instantiate(config.optimizer)
        self.batch = [
            {
                "image": image,
                "view": view,
                "instances": Instances(job.size, gt_boxes=Boxes(boxes), gt_masks=BitMasks(masks)),
            }
            for image, view, boxes, masks in job.samples()
        ]

    @torch.no_grad()
    def objective(self) -> float:
        augment, self.model.augment = self.model.augment, None
        total = sum(self.model.train()(self.batch).values())
        self.model.augment = augment
        return float(total)

    def step(self) -> None:
        self.optimizer.zero_grad()
        torch.stack([*self.model.train()(self.batch).values()]).sum().backward()
        self.optimizer.step()

    @torch.no_grad()
    def predict(self) -> list[float]:
        found = self.model.eval()(self.batch[:1])[0]["instances"]
        return summary(found.scores, found.pred_boxes.tensor, found.pred_masks)


class Loader:
    def __init__(self, root: Path) -> None:
        loader = recipe(root).dataloader.train
        self.settings, self.records = loader.mapper, instantiate(loader.dataset)

    def mapper(self, plain: list[Any], cropping: list[Any] | None) -> Any:
        return ViewMapper(augmentation=plain, augmentation_with_crop=cropping)

    def parts(self, sample: dict[str, Any]) -> tuple[torch.Tensor, ...]:
        return sample["image"], sample["instances"].gt_boxes.tensor, sample["instances"].gt_masks.tensor

    def first(self) -> list[float]:
        """The first sample at 800×800."""
        return summary(*self.parts(self.mapper([T.Resize((800, 800))], None)(self.records[0])))

    def epoch(self) -> None:
        """On one thread, as in a loader's worker."""
        torch.set_num_threads(1)
        random.seed(0)
        np.random.seed(0)
        lists = self.settings.augmentation, self.settings.augmentation_with_crop
        mapper = self.mapper(*map(instantiate, lists))
        for record in self.records:
            mapper(record)
