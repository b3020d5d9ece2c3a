"""Linear layers that are quick on any CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_LEAST_WORK = 1 << 24  # multiplications, below which a convolution's set-up outweighs its speed


def linear(features: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. Large float32 products on a CPU run as 1×1 convolutions.

    Those go to oneDNN, which uses AVX-512 on AMD's processors too, where MKL's products do not.
    """
    plain = not features.is_cpu or features.dtype != torch.float32 or len(weight) < 32
    if plain or features.numel() * len(weight) < _LEAST_WORK:
        return F.linear(features, weight, bias)
    pixels = features.reshape(1, -1, 1, features.shape[-1]).permute(0, 3, 1, 2)
    products = F.conv2d(pixels, weight[:, :, None, None], bias)
    return products.permute(0, 2, 3, 1).reshape(*features.shape[:-1], len(weight))


class Linear(nn.Linear):
    """`nn.Linear` on `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_fast_linears(model: nn.Module) -> None:
    """Turn torch's and mmcv's linear layers in `model` into `Linear`. Checkpoint keys stay."""
    for module in model.modules():
        if isinstance(module, nn.Linear) and type(module).__module__.startswith(("torch.nn.", "mmcv.")):
            module.__class__ = Linear
        elif hasattr(module, "qkv_bias_separate"):  # timm's attention then calls its layer
            setattr(module, "qkv_bias_separate", True)  # noqa: B010
