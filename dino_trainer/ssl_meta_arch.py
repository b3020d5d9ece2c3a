"""Self-distillation with DINO, iBOT and KoLeo, Gram anchoring, and the branches that plugins add."""

from typing import Any, NamedTuple, cast

import torch
from omegaconf import DictConfig
from torch import Tensor, nn

from dino_trainer.backbone import Backbone
from dino_trainer.data.batches import MultiCropBatches
from dino_trainer.data.sources import open_source
from dino_trainer.gram import gram_loss
from dino_trainer.heads import ProjectionHead, Scores
from dino_trainer.losses import Centering, SinkhornKnopp, dino_losses, ibot_loss, koleo_loss, teacher_labels
from dino_trainer.meta_arch import MetaArch, Tensors
from dino_trainer.pretrained import Pretrained, read_pretrained
from dino_trainer.registry import Branch, BranchTargets, Registry
from dino_trainer.schedules import Schedule
from shapefirst.ema import ema_update, frozen_copy
from shapefirst.errors import InputError

_PROBED_CROPS = 2  # under distillation, of which the EMA's branches take their statistics


def _head(dim: int, section: DictConfig) -> ProjectionHead:
    return ProjectionHead(
        dim,
        hidden=section.head_hidden_dim,
        bottleneck=section.head_bottleneck_dim,
        layers=section.head_nlayers,
        prototypes=section.head_n_prototypes,
        unit=section.head_unit_prototypes,
    )


class Targets(NamedTuple):
    """The teacher's view of the global crops. iBOT scores the `semantic` part of the `masks` (2B, N)."""

    masks: Tensor
    semantic: Tensor
    classes: Tensor
    patches: Scores
    center: Tensor
    branches: dict[str, BranchTargets]


class SSLMetaArch(MetaArch):
    """A student that learns from masked and local crops what a teacher makes of the global ones.

    `teacher` is the student's moving average, and what a run exports. It also sets the targets, unless
    distillation gives that job to a `frozen` network.
    """

    def __init__(self, config: DictConfig, registry: Registry) -> None:
        super().__init__()
        self.config = config
        self.patch_head = "ibot_head" if config.ibot.separate_head else "dino_head"
        self.branches = self._add_branches(registry, "{}_branch")
        self.student = self._with_heads(Backbone(config.student))
        self.teacher = frozen_copy(self.student)
        self.class_labels, self.patch_labels = (
            Centering(section.head_n_prototypes) if config.train.centering == "centering" else SinkhornKnopp()
            for section in (config.dino, config.ibot if config.ibot.separate_head else config.dino)
        )
        self.frozen: nn.ModuleDict | None = None
        if config.distillation.enabled:
            self._add_frozen_teacher(read_pretrained(config.distillation.checkpoint_path), registry)
        self.gram: Backbone | None = (
            frozen_copy(self._backbone(self.teacher)) if config.gram.use_loss else None
        )

    def _add_branches(self, registry: Registry, pattern: str) -> dict[str, Branch]:
        branches = {name: build(self.config) for name, build in registry.branches.items()}
        for name, branch in branches.items():
            self.add_module(pattern.format(name), cast(nn.Module, branch))
        return branches

    def _with_heads(self, backbone: Backbone) -> nn.ModuleDict:
        networks = nn.ModuleDict(
            {"backbone": backbone, "dino_head": _head(backbone.embed_dim, self.config.dino)}
        )
        if self.config.ibot.separate_head:
            networks["ibot_head"] = _head(backbone.embed_dim, self.config.ibot)
        for name, branch in self.branches.items():
            networks[f"{name}_head"] = branch.build_head(backbone.embed_dim)
        return networks

    @staticmethod
    def _backbone(networks: nn.ModuleDict) -> Backbone:
        return cast(Backbone, networks["backbone"])

    def _add_frozen_teacher(self, source: Pretrained, registry: Registry) -> None:
        if missing := [name for name in self.student if not any(k.startswith(name) for k in source.tensors)]:
            raise InputError(
                f"{source.source} has no {' or '.join(missing)}, and random heads teach nothing. "
                "Distil from a teacher export, or start from this backbone with student.pretrained_weights"
            )
        if (patch := source.settings["student.patch_size"]) != self.config.student.patch_size:
            raise InputError(f"student.patch_size must be that of {source.source}, {patch}")
        self.frozen = self._with_heads(source.backbone(load=False)).requires_grad_(False)
        self.frozen_branches = self._add_branches(registry, "{}_of_frozen")
        _load(source, self.frozen, self.frozen_branches)

    def start(self, *, restored: bool) -> None:
        config = self.config
        if not restored and (config.MODEL.WEIGHTS or config.student.pretrained_weights):
            if config.MODEL.WEIGHTS:
                _load(read_pretrained(config.MODEL.WEIGHTS), self.student, self.branches)
            else:
                read_pretrained(config.student.pretrained_weights).load_into(
                    self.student["backbone"], "backbone"
                )
            self.teacher.load_state_dict(self.student.state_dict())
        if self.gram is not None and config.gram.ckpt:
            read_pretrained(config.gram.ckpt).load_into(self.gram, "backbone")
        elif self.gram is not None:
            self.gram.load_state_dict(self.teacher["backbone"].state_dict())

    def train(self, mode: bool = True) -> "SSLMetaArch":
        super().train(mode)
        for network in self.networks()[len(self.student) :]:
            network.eval()
        return self

    def networks(self) -> list[nn.Module]:
        frozen = self.frozen.values() if self.frozen else ()
        return [*self.student.values(), *self.teacher.values(), *frozen, *filter(None, [self.gram])]

    def saved(self, *, next_stage: bool = False) -> Tensors:
        """All but the frozen teacher's weights. A next stage also chooses its own Gram teacher."""
        left_out = ["frozen."]
        if next_stage:
            left_out += ["gram.", *(f"{name}_of_frozen." for name in self.branches)]
        return {
            name: value for name, value in self.state_dict().items() if not name.startswith(tuple(left_out))
        }

    def batches(self) -> MultiCropBatches:
        if not self.config.train.dataset_path:
            raise InputError("train.dataset_path is not set; give it a folder of images")
        return MultiCropBatches(open_source(self.config.train.dataset_path), self.config)

    @torch.no_grad()
    def targets(self, images: Tensor, masks: Tensor, temperature: float) -> Targets:
        """For global crops (2B, 3, H, W) in [0, 1] and their random boolean `masks` (2B, N)."""
        teacher, branches = self.teacher, self.branches
        if self.frozen is not None:
            if branches:  # only so that the export's branches can read its own heads
                few = images[:_PROBED_CROPS]
                _branch_targets(teacher, branches, teacher["backbone"](few)[1], few, temperature)
            teacher, branches = self.frozen, self.frozen_branches
        classes, patches = teacher["backbone"](images)
        found = _branch_targets(teacher, branches, patches, images, temperature)
        forced = torch.zeros_like(masks)
        for target in found.values():
            forced |= target.forced
        masks = masks | forced
        semantic = masks if self.config.ibot.forced_tokens else masks & ~forced
        scores = teacher["dino_head"](classes)
        labels = teacher_labels(scores, self.class_labels(scores, temperature), temperature)
        scores = teacher[self.patch_head](patches[semantic])
        return Targets(masks, semantic, labels, scores, self.patch_labels(scores, temperature), found)

    def forward(self, batch: Tensors, schedule: Schedule) -> tuple[Tensors, Tensors]:
        """Take a batch of `MultiCropBatches`, on the model's device."""
        config, images = self.config, batch["global_crops"] / 255
        targets = self.targets(images, batch["masks"], schedule.teacher_temp)
        global_class, patches = self.student["backbone"](images, targets.masks)
        classes = global_class
        if len(batch["local_crops"]):
            classes = torch.cat([classes, self.student["backbone"](batch["local_crops"] / 255)[0]])
        by_crop = (-1, len(images) // 2)
        global_loss, local_loss = dino_losses(
            self.student["dino_head"](classes).logits().unflatten(0, by_crop),
            targets.classes.unflatten(0, by_crop),
        )
        scores = self.student[self.patch_head](patches[targets.semantic])
        patch_loss = ibot_loss(
            scores, targets.patches, targets.center, schedule.teacher_temp, targets.semantic
        )
        first, second = map(koleo_loss, global_class.chunk(2))
        losses = {
            "dino_global_crops_loss": config.dino.loss_weight * global_loss,
            "dino_local_crops_loss": config.dino.loss_weight * local_loss,
            "koleo_loss": config.dino.koleo_loss_weight * (first + second),
            "ibot_loss": config.ibot.loss_weight * patch_loss,
        }
        if self.gram is not None:
            with torch.no_grad():
                anchor = self.gram(batch["gram_crops"] / 255)[1]
            losses["gram_loss"] = config.gram.loss_weight * gram_loss(patches, anchor)
        metrics = {"masked_share": targets.masks.float().mean()}
        for name, branch in self.branches.items():
            losses[f"{name}_loss"] = branch.loss(
                self.student[f"{name}_head"], patches, targets.branches[name]
            )
            metrics.update(targets.branches[name].metrics)
        return losses, metrics

    def after_step(self, schedule: Schedule) -> None:
        ema_update(self.teacher, self.student, schedule.mom)
        if self.gram is not None and self.config.gram.update_frequency:
            updates, rest = divmod(schedule.iteration + 1, self.config.gram.update_frequency)
            if not rest and updates <= self.config.gram.max_updates:
                ema_update(self.gram, self.teacher["backbone"], 0.0)

    def exported(self) -> Tensors:
        """The teacher, and the branches' own state, such as a center, that its heads are read with."""
        prefixes = tuple(f"{name}_branch." for name in self.branches)
        return self.teacher.state_dict() | {
            k: v for k, v in self.state_dict().items() if k.startswith(prefixes)
        }


def _load(source: Pretrained, networks: nn.ModuleDict, branches: dict[str, Any]) -> None:
    for name, network in networks.items():
        source.load_into(network, name)
    for name, branch in branches.items():
        source.load_into(branch, f"{name}_branch")


def _branch_targets(
    teacher: nn.ModuleDict, branches: dict[str, Branch], tokens: Tensor, images: Tensor, temperature: float
) -> dict[str, BranchTargets]:
    return {
        name: branch.targets(teacher[f"{name}_head"], tokens, images, temperature)
        for name, branch in branches.items()
    }
