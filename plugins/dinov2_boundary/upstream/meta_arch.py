"""The plugins' branches around the step of the checkout's own `SSLMetaArch`."""

from typing import Any, cast
from unittest.mock import patch

import torch
from omegaconf import DictConfig, OmegaConf
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from dino_trainer.keys import fault, flatten
from dino_trainer.registry import Registry
from shapefirst.ema import frozen_copy
from shapefirst.errors import InputError
from shapefirst.runtime import default_device


class WithBranches(nn.Module):
    """Goes first among the bases of a class that ends in the checkout's `SSLMetaArch`."""

    student: nn.ModuleDict
    teacher: nn.ModuleDict
    embed_dim: int

    def __init__(self, config: DictConfig) -> None:
        (registry := Registry()).add_plugins(config.get("plugins", []))
        defaults = flatten(registry.defaults)
        for key, value in flatten(
            {name: config[name] for name in registry.defaults if name in config}
        ).items():
            if why := fault(key, value, defaults, {}):
                raise InputError(f"{key} {why}")
        super().__init__(OmegaConf.merge(registry.defaults, config))
        self.branches = {name: build(cast(DictConfig, self.cfg)) for name, build in registry.branches.items()}
        self.metrics: dict[str, Tensor] = {}
        for name, branch in self.branches.items():
            self.add_module(f"{name}_branch", cast(nn.Module, branch))
            self.student[f"{name}_head"] = branch.build_head(self.embed_dim)
            self.teacher[f"{name}_head"] = frozen_copy(self.student[f"{name}_head"])
        self.student["backbone"].register_forward_hook(self._keep_tokens)

    def _keep_tokens(self, module: nn.Module, inputs: Any, outputs: list[dict[str, Tensor]]) -> None:
        self._tokens = outputs[0]["x_norm_patchtokens"]

    def forward_backward(self, batch: dict[str, Any], teacher_temp: float) -> dict[str, Tensor]:
        """The checkout's step, on the masks that the branches enlarge. The teacher's backbone runs once."""
        device, teacher = default_device(), self.teacher["backbone"]
        crops, masks = (batch[f"collated_{name}"].to(device) for name in ("global_crops", "masks"))
        mean, std = crops.new_tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])[..., None, None]
        with torch.autocast("cuda", torch.bfloat16, enabled=device.type == "cuda"):
            with torch.no_grad():
                seen = teacher(crops, is_training=True)
                self._targets = {
                    name: branch.targets(
                        self.teacher[f"{name}_head"],
                        seen["x_norm_patchtokens"],
                        crops * std + mean,
                        float(teacher_temp),
                    )
                    for name, branch in self.branches.items()
                }
            for targets in self._targets.values():
                masks = masks | targets.forced
                self.metrics.update(targets.metrics)
            indices = masks.flatten().nonzero()[:, 0]
            batch = batch | {
                "collated_global_crops": crops,
                "collated_masks": masks,
                "mask_indices_list": indices,
                "masks_weight": 1 / masks.sum(1)[indices // masks.shape[1]],
                "n_masked_patches": indices.new_full((1,), len(indices)),
                "upperbound": len(indices),
            }
            with patch.object(teacher, "forward", lambda *_, **__: seen):
                losses = super().forward_backward(batch, teacher_temp)  # type: ignore[misc]
        return {name: loss.detach() for name, loss in (losses | self._losses).items()}

    def backprop_loss(self, loss: Tensor) -> None:
        self._losses = {
            f"{name}_loss": branch.loss(self.student[f"{name}_head"], self._tokens, self._targets[name])
            for name, branch in self.branches.items()
        }
        with torch.autocast("cuda", enabled=False):
            super().backprop_loss(sum(self._losses.values(), loss))  # type: ignore[misc]
