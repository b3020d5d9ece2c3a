"""Self-distillation with DINO, iBOT and KoLeo, and the branches that plugins add."""

from pathlib import Path
from typing import cast

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from dino_trainer.backbone import Backbone
from dino_trainer.data.batches import MultiCropBatches
from dino_trainer.heads import ProjectionHead
from dino_trainer.losses import Centering, SinkhornKnopp, dino_losses, ibot_loss, koleo_loss
from dino_trainer.meta_arch import MetaArch, Tensors
from dino_trainer.registry import Branch, BranchTargets, Registry
from dino_trainer.schedules import Schedule
from shapefirst.ema import ema_update, frozen_copy
from shapefirst.errors import InputError
from shapefirst.images import find_images


def _head(dim: int, section: DictConfig) -> ProjectionHead:
    return ProjectionHead(
        dim,
        hidden=section.head_hidden_dim,
        bottleneck=section.head_bottleneck_dim,
        layers=section.head_nlayers,
        prototypes=section.head_n_prototypes,
        unit=section.head_unit_prototypes,
    )


class SSLMetaArch(MetaArch):
    """A student that learns from masked and local crops what its EMA teacher makes of the global ones."""

    def __init__(self, config: DictConfig, registry: Registry) -> None:
        super().__init__()
        self.config = config
        backbone = Backbone(config.student)
        self.student = nn.ModuleDict(
            {"backbone": backbone, "dino_head": _head(backbone.embed_dim, config.dino)}
        )
        self.patch_head = "ibot_head" if config.ibot.separate_head else "dino_head"
        if config.ibot.separate_head:
            self.student["ibot_head"] = _head(backbone.embed_dim, config.ibot)
        self.branches: dict[str, Branch] = {name: build(config) for name, build in registry.branches.items()}
        for name, branch in self.branches.items():
            self.add_module(f"{name}_branch", cast(nn.Module, branch))
            self.student[f"{name}_head"] = branch.build_head(backbone.embed_dim)
        self.teacher = frozen_copy(self.student)
        self.class_labels, self.patch_labels = (
            Centering(section.head_n_prototypes) if config.train.centering == "centering" else SinkhornKnopp()
            for section in (config.dino, config.ibot if config.ibot.separate_head else config.dino)
        )

    def train(self, mode: bool = True) -> "SSLMetaArch":
        super().train(mode)
        self.teacher.eval()
        return self

    def batches(self) -> MultiCropBatches:
        if not self.config.train.dataset_path:
            raise InputError("train.dataset_path is not set; give it a folder of images")
        return MultiCropBatches(
            list(find_images([Path(self.config.train.dataset_path)]).values()), self.config
        )

    def forward(self, batch: Tensors, schedule: Schedule) -> tuple[Tensors, Tensors]:
        """Take a batch of `MultiCropBatches`, on the model's device."""
        config, images, masks = self.config, batch["global_crops"] / 255, batch["masks"]
        with torch.no_grad():
            teacher_class, teacher_patches = self.teacher["backbone"](images)
            targets = self._branch_targets(teacher_patches, images, schedule.teacher_temp)
            for target in targets.values():
                masks = masks | target.forced
            hidden = masks.nonzero(as_tuple=True)
            class_labels = self.class_labels(self.teacher["dino_head"](teacher_class), schedule.teacher_temp)
            patch_labels = self.patch_labels(
                self.teacher[self.patch_head](teacher_patches[hidden]), schedule.teacher_temp
            )

        global_class, patches = self.student["backbone"](images, masks)
        classes = global_class
        if len(batch["local_crops"]):
            classes = torch.cat([classes, self.student["backbone"](batch["local_crops"] / 255)[0]])
        by_crop = (-1, len(images) // 2)
        global_loss, local_loss = dino_losses(
            self.student["dino_head"](classes).unflatten(0, by_crop), class_labels.unflatten(0, by_crop)
        )
        patch_loss = ibot_loss(self.student[self.patch_head](patches[hidden]), patch_labels, hidden[0], masks)
        first, second = map(koleo_loss, global_class.chunk(2))
        losses = {
            "dino_global_crops_loss": config.dino.loss_weight * global_loss,
            "dino_local_crops_loss": config.dino.loss_weight * local_loss,
            "koleo_loss": config.dino.koleo_loss_weight * (first + second),
            "ibot_loss": config.ibot.loss_weight * patch_loss,
        }
        metrics = {"masked_share": masks.float().mean()}
        for name, branch in self.branches.items():
            losses[f"{name}_loss"] = branch.loss(self.student[f"{name}_head"], patches, targets[name])
            metrics.update(targets[name].metrics)
        return losses, metrics

    def after_step(self, schedule: Schedule) -> None:
        ema_update(self.teacher, self.student, schedule.mom)

    def exported(self) -> Tensors:
        """The teacher, and the branches' own state, such as a center, that its heads are read with."""
        prefixes = tuple(f"{name}_branch." for name in self.branches)
        return self.teacher.state_dict() | {
            k: v for k, v in self.state_dict().items() if k.startswith(prefixes)
        }

    def _branch_targets(self, tokens: Tensor, images: Tensor, temperature: float) -> dict[str, BranchTargets]:
        return {
            name: branch.targets(self.teacher[f"{name}_head"], tokens, images, temperature)
            for name, branch in self.branches.items()
        }
