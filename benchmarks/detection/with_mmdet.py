"""`mmdet_vclr`, as MMEngine's loops call it."""

import os
from pathlib import Path

import cv2
import numpy as np
import torch
from mmdet.registry import DATASETS, MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine import Config, MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from benchmarks.detection.job import CONFIGS, RECIPE, Job, summary
from vclr.weights.files import read_weights


def recipe(datasets: Path = Path()) -> Config:
    """The config, for the authors' layout under `datasets`."""
    os.environ["VCLR_DATASETS"] = str(datasets)
    MMLogger.get_instance("bench", log_level="ERROR")
    init_default_scope("mmdet")
    return Config.fromfile(CONFIGS / "mmdet" / RECIPE)


class Model:
    def __init__(self, job: Job) -> None:
        config, self.job = recipe(), job
        config.model.update(num_queries=job.queries, mask_head={"type": f"{job.head.title()}MaskHead"})
        config.model.backbone.init_cfg = None
        self.model = MODELS.build(config.model)
        self.model.init_weights()
        if job.weights:
            self.model.load_state_dict(read_weights(job.weights).tensors)
        self.model.update_teacher(0)
        self.optimizer, self.samples = build_optim_wrapper(self.model, config.optim_wrapper), job.samples()

    def batch(self, count: int = 2) -> dict[str, list[object]]:
        batch: dict[str, list[object]] = {"inputs": [], "views": [], "data_samples": []}
        for image, view, boxes, masks in self.samples[:count]:
            labels = torch.zeros(len(boxes), dtype=torch.int64)
            truth = InstanceData(bboxes=boxes, labels=labels, is_proposal=labels.bool())
            truth.masks = BitmapMasks(masks.numpy(), *self.job.size)
            sizes = dict.fromkeys(("img_shape", "ori_shape"), self.job.size)
            batch["inputs"].append(image.flip(0))
            batch["views"].append(view.flip(0))
            batch["data_samples"].append(DetDataSample(metainfo=sizes, gt_instances=truth))
        return batch

    @torch.no_grad()
    def objective(self) -> float:
        prepare = self.model.train().data_preprocessor
        augment, prepare.augment = prepare.augment, None
        total, _ = self.model.parse_losses(self.model(**prepare(self.batch(), True), mode="loss"))
        prepare.augment = augment
        return float(total)

    def step(self) -> None:
        self.model.train().train_step(self.batch(), self.optimizer)
        self.model.update_teacher(0.999)

    @torch.no_grad()
    def predict(self) -> list[float]:
        found = self.model.eval().test_step(self.batch(1))[0].pred_instances
        return summary(found.scores, found.bboxes, found.masks)


class Loader:
    def __init__(self, root: Path) -> None:
        self.settings = recipe(root).train_dataloader.dataset
        self.dataset = DATASETS.build(self.settings)

    def first(self) -> list[float]:
        """The first sample at 800×800."""
        steps = self.settings.pipeline
        pipeline = [*steps[:3], {"type": "Resize", "scale": (800, 800)}, steps[-1]]
        sample = DATASETS.build({**self.settings, "pipeline": pipeline})[0]
        truth = sample["data_samples"].gt_instances
        return summary(sample["inputs"], truth.bboxes.tensor, torch.from_numpy(truth.masks.to_ndarray()))

    def epoch(self) -> None:
        """On one thread, as in a loader's worker."""
        torch.set_num_threads(1)
        cv2.setNumThreads(0)
        np.random.seed(0)
        for index in range(len(self.dataset)):
            self.dataset[index]
