"""Attention for bf16 inference on a CPU, where PyTorch's fused kernel can be far slower than its products."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

_SCORES = 1 << 20  # that stay in a core's cache together


class ChunkedAttention(TorchFunctionMode):
    """Inside this block, unmasked attention runs as matrix products, so its scores are rounded to bf16."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        arguments: Any = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        options = options or {}
        if function is F.scaled_dot_product_attention and options.get("attn_mask") is None:
            return _attend(*arguments)
        return function(*arguments, **options)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """All are (B, heads, L, D)."""
    rows, result = max(1, _SCORES * torch.get_num_threads() // keys.shape[2]), values.new_empty(queries.shape)
    heads = (some.flatten(0, 1) for some in (queries * queries.shape[3] ** -0.5, keys, values, result))
    for query, key, value, out in zip(*heads, strict=True):
        key, value = key.contiguous().T, value.contiguous()
        for some, target in zip(query.split(rows), out.split(rows), strict=True):
            target.copy_((some @ key).softmax(1) @ value)
    return result
