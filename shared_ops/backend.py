"""The choice between an op's Triton kernel and its PyTorch reference."""

import importlib.metadata
import importlib.util
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

_BACKENDS = ("auto", "reference", "triton")


def _checked(name: str) -> str:
    if name not in _BACKENDS:
        raise ValueError(f"the backend (or SHAPEFIRST_BACKEND) must be one of {_BACKENDS}, not {name!r}")
    return name


_requested = _checked(os.environ.get("SHAPEFIRST_BACKEND", "auto"))


def _obstacle() -> str | None:
    """Why this installation cannot run the kernels, if it cannot."""
    if not hasattr(torch.library, "custom_op"):
        return f"they need torch 2.4 or later, and this is {torch.__version__}"
    if importlib.util.find_spec("triton") is None:
        return "Triton is not installed"
    for found in importlib.metadata.distributions(name="triton"):
        if [int(part) for part in found.version.split(".")[:2]] < [3, 6]:
            return f"they need Triton 3.6 or later, and this is {found.version}"
    return None


_OBSTACLE = _obstacle()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this process's ops on "reference", on "triton" or, as by default, on "auto" inside the block."""
    global _requested
    previous, _requested = _requested, _checked(name)
    try:
        yield
    finally:
        _requested = previous


def backend_for(tensor: Tensor) -> str:
    """What an op would run `tensor` on: "triton" or "reference"."""
    if _requested == "triton":
        if _OBSTACLE:
            raise RuntimeError(f"the Triton kernels cannot run: {_OBSTACLE}")
        if not tensor.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
            raise RuntimeError("the Triton kernels need CUDA tensors, or TRITON_INTERPRET=1 on a CPU")
        return "triton"
    if _requested == "reference" or not tensor.is_cuda:
        return "reference"
    if _OBSTACLE:
        warnings.warn(f"shared_ops runs its slower references, not its kernels: {_OBSTACLE}", stacklevel=1)
        return "reference"
    return "triton"
