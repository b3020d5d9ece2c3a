"""A teacher that follows its student as an exponential moving average."""

import copy
from typing import TypeVar

import torch
from torch import nn

Model = TypeVar("Model", bound=nn.Module)


def frozen_copy(student: Model) -> Model:
    """A copy of `student` in evaluation mode that takes no gradients."""
    return copy.deepcopy(student).requires_grad_(False).eval()


@torch.no_grad()
def ema_update(teacher: nn.Module, student: nn.Module, momentum: float) -> None:
    """Set teacher = momentum · teacher + (1 − momentum) · student; integer buffers are copied."""
    averaged, sources = [], []
    for old, new in zip(
        (*teacher.parameters(), *teacher.buffers()), (*student.parameters(), *student.buffers()), strict=True
    ):
        if hasattr(old, "to_local"):  # FSDP shards both alike, so each rank averages its own part
            old, new = old.to_local(), new.to_local()  # type: ignore[attr-defined]
        if old.is_floating_point():
            averaged.append(old)
            sources.append(new)
        else:
            old.copy_(new)
    torch._foreach_lerp_(averaged, sources, 1 - momentum)
