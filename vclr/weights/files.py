"""Open any file of v-CLR weights, and write the one exported format."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from shapefirst.errors import InputError
from shapefirst.pickles import read_checkpoint
from shapefirst.weights import load_weights, save_weights, stored_kind
from vclr.weights import detrex, mmdet
from vclr.weights.portable import Portable, Settings

KIND = "vclr"


def read_weights(path: Path) -> Portable:
    """The model in an export, in a checkpoint of either plugin, or in one of the authors'.

    Of the authors' checkpoint, `ema_state` is taken if it is there.
    """
    if not path.is_file():
        raise InputError(f"there is no file of weights at {path}")
    kind = stored_kind(path)
    try:
        if kind == mmdet.KIND:
            return mmdet.from_branch(*load_weights(path, mmdet.KIND))
        if kind is not None or path.suffix == ".safetensors":
            config, tensors = load_weights(path, KIND)
            return Portable(Settings(**config), tensors)
        return _from_checkpoint(path, read_checkpoint(path))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} holds no whole v-CLR model ({type(error).__name__}: {error})") from error


def _from_checkpoint(path: Path, saved: Mapping[str, Any]) -> Portable:
    if "state_dict" in saved:
        config = mmdet.parse_config(saved["meta"]["cfg"])
        return mmdet.from_branch(config, mmdet.predicting_branch(config, saved["state_dict"]))
    state = saved.get("model", saved)
    if record := getattr(state, "_metadata", {}).get("", {}).get("shapefirst"):
        return detrex.from_plugin(path, state, record)
    state = {key.removeprefix("module."): value for key, value in (saved.get("ema_state") or state).items()}
    if detrex.AUTHORS_KEY not in state:
        raise InputError(
            f"{path} is a checkpoint of neither mmdet_vclr, detrex_vclr nor the v-CLR authors' code"
        )
    return detrex.from_authors(state)


def export(checkpoint: Path, out: Path) -> None:
    """Write what `read_weights` finds in `checkpoint` as safetensors, once it is known to run."""
    model = read_weights(checkpoint)
    model.build()
    save_weights(out, KIND, asdict(model.settings), model.tensors)
