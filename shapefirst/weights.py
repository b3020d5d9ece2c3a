"""Exported weights: a safetensors file that carries its own model config."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from shapefirst.errors import InputError
from shapefirst.files import check_header, format_header, replacing

HEADER = format_header("weights", 1)


def save_weights(path: Path, kind: str, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write `tensors` with the JSON `config` that rebuilds their model; `kind` names the loader."""
    metadata = {key: str(value) for key, value in HEADER.items()}
    metadata.update(kind=kind, config=json.dumps(config))
    save_tensors(path, tensors, metadata)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file whole or not at all."""
    # Copies, because safetensors refuses tensors that share memory.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    with replacing(path) as draft:
        draft.touch()
        mode = draft.stat().st_mode  # as the umask has it; safetensors would keep the file to its owner
        try:
            save_file(copies, draft, metadata)
        except SafetensorError as error:
            raise OSError(error) from None
        draft.chmod(mode)


def stored_kind(path: Path) -> str | None:
    """The `kind` of a file that `save_weights` wrote, or None if it is no such file."""
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("kind")
    except SafetensorError:
        return None


def load_weights(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return the config and the CPU tensors of a file that `save_weights` wrote as `kind`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            check_header(path, metadata, HEADER)
            if metadata["kind"] != kind:
                raise InputError(f"{path} holds {metadata['kind']} weights, not {kind} weights")
            return json.loads(metadata["config"]), {name: file.get_tensor(name) for name in list(file.keys())}
    except SafetensorError as error:
        raise InputError(f"{path} is not a safetensors file of {kind} weights: {error}") from error
