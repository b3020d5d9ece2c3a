"""Argument checks and the tensor conventions that the ops share."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


def check_shapes(**arguments: tuple[Tensor, str]) -> dict[str, int]:
    """Check tensors against patterns such as "B T 4", and return the size of each letter.

    A letter must have one size throughout, and all tensors one device.
    """
    sizes: dict[str, int] = {}
    first = next(iter(arguments))
    device = arguments[first][0].device
    for name, (tensor, pattern) in arguments.items():
        axes = pattern.split()
        wanted = [int(axis) if axis.isdigit() else sizes.get(axis) for axis in axes]
        if tensor.dim() != len(axes) or any(
            want is not None and want != size for want, size in zip(wanted, tensor.shape, strict=True)
        ):
            shown = ", ".join(
                f"{axis}={sizes[axis]}" if axis.isalpha() and axis in sizes else axis for axis in axes
            )
            raise ValueError(f"{name} must have shape ({shown}), not {tuple(tensor.shape)}")
        if tensor.device != device:
            raise ValueError(f"{name} is on {tensor.device} and {first} on {device}; move them to one device")
        sizes.update(zip(axes, tensor.shape, strict=True))
    return sizes


def check_floating(**tensors: Tensor) -> None:
    """Refuse integer and boolean tensors."""
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must be a floating-point tensor, not {tensor.dtype}")


def check_integer(**tensors: Tensor) -> None:
    """Refuse all but int32 and int64 tensors."""
    for name, tensor in tensors.items():
        if tensor.dtype not in (torch.int32, torch.int64):
            raise TypeError(f"{name} must be an int32 or int64 tensor, not {tensor.dtype}")


def check_positive(**values: float) -> None:
    """Refuse zero, negative numbers and NaN."""
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be above 0, not {value}")


def precise(tensor: Tensor) -> Tensor:
    """`tensor` in float32, unless it is float64."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def filled(counts: Tensor, capacity: int) -> Tensor:
    """For ragged rows padded to `capacity`: which slots (..., capacity) the `counts` (...) fill."""
    return torch.arange(capacity, device=counts.device) < counts[..., None]


def recomputed(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function(*tensors)`, whose intermediate results the backward pass finds again instead of keeping."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return checkpoint(function, *tensors, use_reentrant=False)
    return function(*tensors)
