"""Quicker forms of a detector's stock modules, with the same parameters, checkpoint keys and results."""

from typing import Any

import torch
from torch import Tensor, nn

from shapefirst.layers import use_fast_linears
from shared_ops.tensors import recomputed

_HIDDEN = 1 << 21  # activations of a feed-forward block that a CPU holds at once


class FusedAttention(nn.MultiheadAttention):
    """Gives no attention weights unless asked, so PyTorch never builds their matrix.

    A CPU runs it in float32: under bf16 autocast torch 2.1 now and then gives NaN from finite inputs.
    """

    def forward(self, query: Tensor, key: Tensor, value: Tensor, *others: Any, **options: Any) -> Any:
        if len(others) < 2:
            options.setdefault("need_weights", False)
        if query.is_cpu:
            query, key, value = (some.to(self.out_proj.weight.dtype) for some in (query, key, value))
        with torch.autocast("cpu", enabled=False):
            return super().forward(query, key, value, *others, **options)


class FeedForward(nn.Sequential):
    """On a CPU it takes a few tokens at a time, and the backward pass finds their activations again."""

    def forward(self, input: Tensor) -> Tensor:
        rows = max(1, _HIDDEN // self.get_parameter("0.0.weight").shape[0])
        if not input.is_cpu or input[..., 0].numel() <= rows:
            return super().forward(input)
        parts = [
            recomputed(super(FeedForward, self).forward, some) for some in input.flatten(0, -2).split(rows)
        ]
        return torch.cat(parts).unflatten(0, input.shape[:-1])


def frozen_norm(norm: Any, features: Tensor) -> Tensor:
    """A batch norm with fixed statistics and parameters, in one pass that keeps nothing for the backward."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = norm.bias - norm.running_mean * scale
    return torch.addcmul(shift[:, None, None].to(features), features, scale[:, None, None].to(features))


class BatchNorm2d(nn.BatchNorm2d):
    """`frozen_norm` on a CPU, for as long as the norm is frozen."""

    def forward(self, input: Tensor) -> Tensor:
        frozen = input.is_cpu and not (self.training or self.weight.requires_grad)
        return frozen_norm(self, input) if frozen else super().forward(input)


def _works_token_by_token(layers: nn.Module) -> bool:
    """Some backbones' feed-forward blocks have convolutions."""
    return isinstance(layers, nn.Sequential) and isinstance(
        dict(layers.named_modules()).get("0.0"), nn.Linear
    )


def use_fast_paths(model: nn.Module) -> None:
    """Swap these classes in, wherever `model` has the stock module of MMDetection, detrex or `vclr`."""
    use_fast_linears(model)
    for name, module in model.named_modules():
        kind = type(module)
        if kind is nn.MultiheadAttention and "backbone" not in name:
            module.__class__ = FusedAttention
        elif kind is nn.BatchNorm2d and module.affine and module.track_running_stats:
            module.__class__ = BatchNorm2d
        elif name.endswith(("ffn.layers", "ffns.0.layers")) and _works_token_by_token(module):
            module.__class__ = FeedForward
            for activation in module.modules():
                if isinstance(activation, nn.ReLU):
                    activation.inplace = (
                        False  # on a linear layer's result, a view, autograd would copy twice
                    )
