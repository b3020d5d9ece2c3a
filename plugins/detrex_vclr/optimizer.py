"""An optimiser that acts the same under detrex's trainer and under detectron2's, which cannot clip."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import nn

_NORMS = (nn.LayerNorm, nn.GroupNorm, nn.modules.batchnorm._NormBase)


def parameter_groups(model: nn.Module, backbone_factor: float = 0.1) -> list[dict[str, Any]]:
    """What trains, for `ClippedAdamW`: the backbone learns more slowly, and norms do not decay."""
    groups: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            if parameter.requires_grad:
                kind = ("backbone" in name.split("."), isinstance(module, _NORMS))
                groups.setdefault(kind, []).append(parameter)
    return [
        {"params": members, "lr_factor": backbone_factor if slow else 1.0}
        | ({"weight_decay": 0.0} if norm else {})
        for (slow, norm), members in sorted(groups.items())
    ]


class ClippedAdamW(torch.optim.AdamW):
    """AdamW that first clips the gradients' norm to `max_norm`. A group's `lr_factor` scales its rate."""

    def __init__(
        self,
        params: Iterable[dict[str, Any]],
        lr: float = 1e-4,
        betas: Sequence[float] = (0.9, 0.999),
        weight_decay: float = 1e-4,
        max_norm: float = 0.1,
    ) -> None:
        groups = [{"lr": lr * group.get("lr_factor", 1.0), **group} for group in params]
        # A config's own list type would end up in the checkpoint, which safe loading then refuses.
        super().__init__(groups, lr, (betas[0], betas[1]), weight_decay=weight_decay, foreach=True)
        self.max_norm = max_norm
        self.register_step_pre_hook(_clip)


def _clip(optimizer: Any, *_: Any) -> None:
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    nn.utils.clip_grad_norm_(parameters, optimizer.max_norm, foreach=True)
