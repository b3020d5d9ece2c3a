"""Masked depth modeling in `dino_trainer`'s loop."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from torch.nn import functional as F

from depth_mdm.batches import DepthBatches
from depth_mdm.frames import find_frames
from depth_mdm.model import DepthModel, new_layout
from depth_mdm.settings import DepthSettings
from depth_mdm.weights import load_all, read_model
from dino_trainer.keys import flatten
from dino_trainer.meta_arch import MetaArch, Tensors
from dino_trainer.pretrained import read_pretrained
from dino_trainer.registry import Registry
from dino_trainer.schedules import Schedule
from shapefirst.errors import InputError


class DepthMetaArch(MetaArch):
    """One network, with no teacher: what a run exports is the student."""

    student: DepthModel

    def __init__(self, config: DictConfig, registry: Registry) -> None:
        super().__init__()
        self.config, self.settings = config, DepthSettings(**config.mdm)
        layout = new_layout(config.student, self.settings)
        if self.settings.pretrained:
            layout = replace(read_model(self.settings.pretrained)[0], tokens=math.prod(self.settings.grid))
        self.student = DepthModel(layout, config.student)

    def start(self, *, restored: bool) -> None:
        if restored:
            return
        if source := self.config.MODEL.WEIGHTS or self.settings.pretrained:
            load_all(self.student, read_model(source)[1], source)
        elif source := self.config.student.pretrained_weights:
            read_pretrained(source).load_into(self.student["backbone"], "backbone")

    def batches(self) -> DepthBatches:
        if not self.config.train.dataset_path:
            raise InputError(
                "train.dataset_path is not set; give it a folder of RGB-D frames, or their index"
            )
        frames = find_frames(Path(self.config.train.dataset_path), self.settings.depth_scale or None)
        return DepthBatches(frames, self.config, self.student.patch)

    def forward(self, batch: Tensors, schedule: Schedule) -> tuple[Tensors, Tensors]:
        """Take a batch of `DepthBatches`. Each frame's L1 is a weighted mean over its targets, in metres."""
        weight, visible, (rows, columns) = batch["weight"], batch["visible"], self.settings.grid
        depth, validity = self.student(batch["images"] / 255, batch["metres"], visible, (rows, columns))
        errors = ((depth - batch["target"]).abs() * weight).sum((1, 2)) / weight.sum((1, 2)).clamp(min=1)
        losses = {"depth_loss": errors.mean()}
        if validity is not None:
            entropy = F.binary_cross_entropy_with_logits(validity, batch["measured"].float())
            losses["validity_loss"] = self.settings.validity_weight * entropy
        return losses, {"visible_share": visible.float().mean()}

    def after_step(self, schedule: Schedule) -> None:
        pass

    def exported(self) -> Tensors:
        return self.student.state_dict()

    def described(self) -> dict[str, Any]:
        return {
            "depth_model": asdict(self.student.layout),
            "mdm": flatten(self.config.mdm) | {"pretrained": ""},
        }
