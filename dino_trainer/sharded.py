"""Tensors that FSDP has spread over the ranks, and their `torch.distributed.checkpoint` folders."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed import checkpoint
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata
from torch.distributed.tensor import DTensor, distribute_tensor

from shapefirst.errors import InputError
from shapefirst.runtime import rank

_METADATA_MODULES = ("torch.distributed.checkpoint.metadata", "torch.distributed.checkpoint.filesystem")
_METADATA_CLASSES = (
    "Metadata",
    "MetadataIndex",
    "StorageMeta",
    "TensorStorageMetadata",
    "ChunkStorageMetadata",
    "TensorProperties",
    "_MEM_FORMAT_ENCODING",
    "_StorageInfo",
)
_ALLOWED = {(module, name) for module in _METADATA_MODULES for name in _METADATA_CLASSES} | {
    ("torch", "Size"),
    ("torch.serialization", "_get_layout"),
    ("pathlib", "PosixPath"),
    ("pathlib._local", "PosixPath"),
    *(("torch", name) for name, value in vars(torch).items() if isinstance(value, torch.dtype)),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return super().find_class(module, name)


class _Reader(checkpoint.FileSystemReader):
    """torch's own reader would unpickle whatever a folder's `.metadata` holds."""

    def read_metadata(self, *_: Any, **__: Any) -> Metadata:
        try:
            with Path(self.path, ".metadata").open("rb") as file:
                return _Unpickler(file).load()
        except (pickle.UnpicklingError, EOFError) as error:
            raise InputError(
                f"{self.path} is damaged, or is no checkpoint of dino-trainer: {error}"
            ) from error


def stored_shapes(folder: Path) -> dict[str, torch.Size]:
    """The shape of each whole tensor in `folder`."""
    entries = _Reader(folder).read_metadata().state_dict_metadata
    return {name: entry.size for name, entry in entries.items() if isinstance(entry, TensorStorageMetadata)}


def save_sharded(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    """Each rank writes its own shards. Every rank must call it."""
    try:
        with warnings.catch_warnings():
            # Of a step that runs again, of a run without torchrun, and of torch's own code.
            warnings.filterwarnings("ignore", "Detected an existing|torch.distributed is|TypedStorage")
            checkpoint.save(dict(tensors), checkpoint_id=folder)
    except checkpoint.CheckpointException as error:
        raise OSError(f"cannot write {folder}: {next(iter(error.failures.values()))[0]}") from error


def load_sharded(folder: Path, tensors: Mapping[str, Tensor]) -> None:
    """Read this rank's parts of `tensors`, however many ranks wrote them."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is")  # "disabled": no rank waits for another
            checkpoint.load(dict(tensors), storage_reader=_Reader(folder), no_dist=True)
    except checkpoint.CheckpointException as error:
        raise InputError(f"{folder} is damaged: {next(iter(error.failures.values()))[0]}") from error


def unsharded(tensor: Tensor) -> Tensor:
    """All of `tensor`. If it is sharded, every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def whole(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`tensors` on the first rank's CPU, and nothing on the others. Every rank must call it."""
    gathered = ((name, unsharded(tensor)) for name, tensor in tensors.items())
    return {name: tensor.cpu() for name, tensor in gathered if rank() == 0}


@torch.no_grad()
def copy_whole(target: Tensor, source: Tensor) -> None:
    """Give `target` its part of `source`, which every rank has."""
    if isinstance(target, DTensor):
        source = distribute_tensor(source, target.device_mesh, target.placements, src_data_rank=None)
    target.copy_(source)
