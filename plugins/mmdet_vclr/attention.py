"""The deformable attention that takes the place of the host's."""

from typing import Any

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


def use_shared_attention(model: nn.Module) -> None:
    """Turn each of mmcv's deformable attention modules in `model` into `SharedDeformableAttention`."""
    modules = [module for module in model.modules() if type(module) is MultiScaleDeformableAttention]
    if not modules:
        raise ValueError(f"{type(model).__name__} has no MultiScaleDeformableAttention to replace")
    for module in modules:
        module.__class__ = SharedDeformableAttention
