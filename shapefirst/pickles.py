"""Other programs' PyTorch checkpoints, read without running anything that they name."""

import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from shapefirst.errors import InputError

_ALLOWED = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_tensor_v2"),
    ("torch._utils", "_rebuild_parameter"),
}


class _Skipped:
    """What every other class and function becomes. It takes any arguments and state, and keeps nothing."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(module, name) if (module, name) in _ALLOWED else _Skipped


def read_checkpoint(path: Path) -> Any:
    """The tensors and plain values of a file of `torch.save`, with a placeholder for any other object.

    Trainers store config objects beside the weights, and `weights_only` refuses such a file as a whole.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            # torch.load would hand such an archive to TorchScript, past the unpickler.
            if any(name.casefold().endswith("constants.pkl") for name in archive.namelist()):
                raise InputError(f"{path} is a TorchScript program, not a checkpoint")
        reader = SimpleNamespace(__name__="pickle", Unpickler=_Unpickler)
        return torch.load(str(path), "cpu", pickle_module=reader, weights_only=False, mmap=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is not a whole PyTorch checkpoint: {error}") from error
