"""Devices and ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")
_BARRIERS: list[Any] = []


def default_device() -> torch.device:
    """This process's GPU where there is one, otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("cpu")


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def rank() -> int:
    """This process's rank; 0 outside a process group."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    """The number of ranks; 1 outside a process group."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def mean_over_ranks(value: Tensor) -> Tensor:
    """The mean of a float tensor over all ranks, without a gradient. Every rank must call it."""
    if world_size() == 1:
        return value.detach()
    total = value.detach().clone()
    distributed.all_reduce(total)
    return total / world_size()


def gather(value: T) -> list[T]:
    """Each rank's picklable `value`, in the order of the ranks. Every rank must call it."""
    values = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def leave_ranks() -> None:
    """Wait for the other ranks, and end the process group."""
    # A gloo thread that frees a collective's tensors needs the GIL. That deadlocks torch 2.1 while the group
    # is destroyed, and aborts any torch while Python exits. The barrier's handle keeps those tensors alive.
    _BARRIERS.append(distributed.barrier(async_op=True))
    _BARRIERS[-1].wait()
    distributed.destroy_process_group()


@contextmanager
def launched_ranks(*, trains: bool) -> Iterator[None]:
    """Take this process's GPU, and join the other ranks if `torchrun` started it.

    Ranks that share out files, and do not train, may wait for days for the slowest.
    """
    if on_gpu := (device := default_device()).type == "cuda":
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        timeout = timedelta(minutes=30) if trains else timedelta(days=7)
        distributed.init_process_group("nccl" if trains and on_gpu else "gloo", timeout=timeout)
    yield
    if distributed.is_initialized():
        leave_ranks()
