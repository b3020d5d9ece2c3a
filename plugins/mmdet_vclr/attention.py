"""The attention modules that take the place of the host's."""

from typing import Any

import torch
from mmcv.ops import MultiScaleDeformableAttention
from torch import Tensor, nn

from vclr.attention import attend


class SharedDeformableAttention(MultiScaleDeformableAttention):
    """The host's module, with its parameters and checkpoint keys, and no compiled extension."""

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        *,
        reference_points: Tensor,
        spatial_shapes: Tensor,
        **_: Any,
    ) -> Tensor:
        """As in the host's module, features are (B, Q, D), or (Q, B, D) if it is not batch-first."""
        value = query if value is None else value
        identity = query if identity is None else identity
        query = query if query_pos is None else query + query_pos
        if not self.batch_first:
            query, value = query.transpose(0, 1), value.transpose(0, 1)
        output = attend(self, query, value, key_padding_mask, reference_points, spatial_shapes)
        return identity + self.dropout(output if self.batch_first else output.transpose(0, 1))


class _Float32OnCpuAttention(nn.MultiheadAttention):
    """Under a CPU's bf16 autocast, torch 2.1's module now and then gives NaN from finite inputs."""

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Any:
        if query.is_cpu:
            query, key, value = query.float(), key.float(), value.float()
        with torch.autocast("cpu", enabled=False):
            return super().forward(query, key, value, *others, **options)


def guard_self_attention(model: nn.Module) -> None:
    """On torch 2.1, keep the self-attention of `model` in float32 on a CPU. Checkpoint keys stay."""
    if torch.__version__.startswith("2.1."):
        for module in model.modules():
            if type(module) is nn.MultiheadAttention:
                module.__class__ = _Float32OnCpuAttention


def use_shared_attention(model: nn.Module) -> None:
    """Turn each of mmcv's deformable attention modules in `model` into `SharedDeformableAttention`."""
    modules = [module for module in model.modules() if type(module) is MultiScaleDeformableAttention]
    if not modules:
        raise ValueError(f"{type(model).__name__} has no MultiScaleDeformableAttention to replace")
    for module in modules:
        module.__class__ = SharedDeformableAttention
