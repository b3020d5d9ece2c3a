"""The v-CLR model, in detectron2's conventions."""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from detectron2.layers import FrozenBatchNorm2d
from detectron2.structures import Boxes, ImageList, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from detrex_vclr.checkpoints import from_stored, to_stored
from shapefirst.ema import ema_update, frozen_copy
from shapefirst.errors import InputError
from vclr.augment import AppearanceAugment
from vclr.branches import check_roles, objective
from vclr.fast_paths import frozen_norm
from vclr.inference import PostProcessor
from vclr.losses import Criterion
from vclr.model.detector import Detector
from vclr.structures import Targets
from vclr.weights.detrex import portable_name
from vclr.weights.files import read_weights
from vclr.weights.portable import Settings, fill

Batch = Sequence[Mapping[str, Any]]


def pack_targets(
    instances: Sequence[Instances], padded_size: tuple[int, int], device: torch.device
) -> Targets:
    """Each image's `gt_boxes`, `gt_masks` (`BitMasks`) and, if it has them, `is_proposal` as `Targets`."""
    flags = [some.get_fields().get("is_proposal", torch.zeros(len(some.gt_boxes))) for some in instances]
    return Targets.pack(
        [some.gt_boxes.tensor.to(device) for some in instances],
        [some.gt_masks.tensor for some in instances],
        [flag.to(device) for flag in flags],
        padded_size,
    )


class _FrozenNorm(FrozenBatchNorm2d):
    def forward(self, features: Tensor) -> Tensor:
        return frozen_norm(self, features) if features.is_cpu else super().forward(features)


class VCLR(nn.Module):
    """A student that trains on views, and its EMA teacher that sees the natural image and predicts.

    The teacher moves after each step of whichever optimiser holds the student, so no hook is needed.

    Args:
        augment: what changes the student's view further, or None.
        momentum: the share of the teacher that each step keeps.
        sim_layers: on how many of the last decoder layers L_sim acts; 0 turns it off.
        predict_with: "teacher" or "student".
        pixel_mean, pixel_std: of RGB values from 0 to 255.
        test_size: the short side of test images and the limit of their long side, which exports remember.
        weights: a file that `vclr segment` opens, such as the authors', to start both branches from.
        device: where to put the model at once, as detrex's configs do.
        detector: the arguments of `vclr.model.detector.Detector`.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        *,
        criterion: Criterion,
        augment: AppearanceAugment | None,
        postprocess: PostProcessor,
        momentum: float = 0.999,
        sim_layers: int = 1,
        predict_with: str = "teacher",
        pixel_mean: Sequence[float] = Settings.mean,
        pixel_std: Sequence[float] = Settings.std,
        test_size: Sequence[int] = Settings.size,
        weights: str | None = None,
        device: str | None = None,
        **detector: Any,
    ) -> None:
        super().__init__()
        self.student = Detector(**detector)
        for module in self.student.modules():
            if type(module) is FrozenBatchNorm2d:
                module.__class__ = _FrozenNorm
        check_roles(predict_with, sim_layers, self.student.transformer.decoder.num_layers)
        if not 0 <= momentum <= 1:
            raise ValueError(f"momentum must lie in [0, 1], not {momentum}")
        if weights:
            fill(self.student, read_weights(Path(weights)).tensors, portable_name)
        self.teacher = frozen_copy(self.student)
        self.criterion, self.augment, self.postprocess = criterion, augment, postprocess
        self.momentum, self.sim_layers, self.predict_with = momentum, sim_layers, predict_with
        self.pixel_settings = {"mean": list(pixel_mean), "std": list(pixel_std), "size": list(test_size)}
        for name in ("mean", "std"):
            self.register_buffer(
                name, torch.tensor(self.pixel_settings[name]).view(3, 1, 1), persistent=False
            )
        self._register_state_dict_hook(to_stored)
        self._register_load_state_dict_pre_hook(from_stored)
        self.to(device)

    def train(self, mode: bool = True) -> "VCLR":
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, batched_inputs: Batch) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """Losses in training mode, and otherwise each image's `instances`. `ViewMapper` makes the inputs."""
        return self._losses(batched_inputs) if self.training else self._predict(batched_inputs)

    def _batch(self, batch: Batch, key: str, augment: AppearanceAugment | None = None) -> ImageList:
        images = [(sample[key].to(self.mean.device) - self.mean) / self.std for sample in batch]
        return ImageList.from_tensors(
            [augment(image, self.mean, self.std) for image in images] if augment else images
        )

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        if "view" not in batch[0]:
            raise InputError("a training sample has no view: use detrex_vclr.ViewMapper as the mapper")
        _TRAINING.add(self)
        views, teacher = self._batch(batch, "view", self.augment), None
        if self.sim_layers:
            with torch.no_grad():
                output, _ = self.teacher(self._batch(batch, "image").tensor, views.image_sizes)
            teacher = output.predictions[-self.sim_layers :]
        instances, size = [sample["instances"] for sample in batch], tuple(views.tensor.shape[2:])
        targets = pack_targets(instances, size, self.mean.device)
        student, padded_size = self.student(views.tensor, views.image_sizes, targets)
        if padded_size != size:
            targets = pack_targets(instances, padded_size, self.mean.device)
        names = [sample.get("file_name", f"image {index}") for index, sample in enumerate(batch)]
        losses = objective(self.criterion, self.student.mask_head, student, teacher, targets, names)
        if "pairs_kept" in losses:  # the trainers add up all that the model returns
            share = losses.pop("pairs_kept").item()
            with suppress(AssertionError, IndexError):  # outside a trainer there is no storage
                get_event_storage().put_scalar("pairs_kept", share)
        return losses

    def _predict(self, batch: Batch) -> list[dict[str, Instances]]:
        images, branch = self._batch(batch, "image"), getattr(self, self.predict_with)
        output, padded = branch(images.tensor, images.image_sizes)
        results = []
        rows = zip(batch, images.image_sizes, *branch.mask_head.last_layer(output), strict=True)
        for sample, (height, width), logits, boxes, masks in rows:
            size = (sample.get("height", height), sample.get("width", width))
            found = self.postprocess(logits, boxes, masks, (height / padded[0], width / padded[1]), size)
            classes = torch.zeros_like(found.scores, dtype=torch.int64)
            fields = {"pred_boxes": Boxes(found.boxes), "scores": found.scores, "pred_masks": found.masks}
            results.append({"instances": Instances(size, pred_classes=classes, **fields)})
        return results


_TRAINING: "weakref.WeakSet[VCLR]" = weakref.WeakSet()  # the models that gave a loss since their last step


def _move_teachers(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    for model in list(_TRAINING):
        own = set(model.student.mask_head.parameters()) | set(model.student.transformer.parameters())
        if any(not own.isdisjoint(group["params"]) for group in optimizer.param_groups):
            ema_update(model.teacher, model.student, model.momentum)
            _TRAINING.discard(model)


# A LazyConfig cannot add a hook to either trainer.
register_optimizer_step_post_hook(_move_teachers)
