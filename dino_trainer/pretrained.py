"""Trained networks, from wherever users have them: our runs, other trainers' files, the hub and timm."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from omegaconf import DictConfig, OmegaConf
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN
from torch import Tensor, nn

from dino_trainer.backbone import Backbone
from dino_trainer.checkpoints import Checkpoint, find_checkpoint, last_export, load_teacher
from dino_trainer.keys import flatten, with_defaults
from dino_trainer.layouts import architecture, to_our_backbone, to_our_heads
from shapefirst.errors import InputError
from shapefirst.pickles import read_checkpoint
from shapefirst.weights import stored_kind

logger = logging.getLogger(__name__)
_FILES = ("teacher.safetensors", "teacher_checkpoint.pth", "model.pt", "model.safetensors")
_WRAPPERS = ("teacher", "model_state", "state_dict", "model", "backbone")


@dataclass(frozen=True)
class Pretrained:
    """A teacher.

    Attributes:
        source: what the user called it.
        tensors: `backbone.*` in our layout, and any heads and branch state, named as in a teacher export.
        settings: what is known of its config, by dotted key. Of `student`, only what the tensors show.
    """

    source: str
    tensors: dict[str, Tensor]
    settings: dict[str, Any]

    def load_into(self, module: nn.Module, prefix: str) -> None:
        """Give `module` the tensors under `prefix`. Only a mask token may be missing."""
        wanted = module.state_dict()
        found = {name: self.tensors[key] for name in wanted if (key := f"{prefix}.{name}") in self.tensors}
        if not found and wanted:
            raise InputError(f"{self.source} has no {prefix}")
        for name, tensor in wanted.items():
            if name not in found and name != "mask_token":
                raise InputError(f"{self.source} lacks {prefix}.{name}")
            if name in found and found[name].shape != tensor.shape:
                shapes = f"{tuple(found[name].shape)}, and this config needs {tuple(tensor.shape)}"
                raise InputError(f"{self.source}: {prefix}.{name} has shape {shapes}")
        module.load_state_dict(found, strict=False)
        unused = sum(name.startswith(f"{prefix}.") for name in self.tensors) - len(found)
        logger.info(
            "%s: %d of %d tensors of %s matched, %d unused",
            self.source,
            len(found),
            len(wanted),
            prefix,
            unused,
        )

    def config(self) -> DictConfig:
        """The default config under `settings`."""
        config = with_defaults()
        for key, value in self.settings.items():
            OmegaConf.update(config, key, value)
        return config

    def backbone(self, *, load: bool = True) -> Backbone:
        """Its backbone in evaluation mode, or, unless `load`, an untrained one of the same shape."""
        backbone = Backbone(self.config().student).eval()
        if load:
            self.load_into(backbone, "backbone")
        return backbone


def read_pretrained(source: str) -> Pretrained:
    """Open a file, a run's or a checkpoint's folder, a hub id, or one of timm's names for a DINO ViT."""
    path, stored = Path(source), {}
    if not path.exists():
        tensors = _download(source)
    elif checkpoint := find_checkpoint(path):
        tensors, stored = _teacher_of(checkpoint), checkpoint.config
    elif stored_kind(file := file_in(path)):
        config, tensors = load_teacher(file)
        stored = flatten(config)
    else:
        tensors = _read_foreign(file)
    if not any(name.startswith("backbone.") for name in tensors):
        tensors = {f"backbone.{name}": tensor for name, tensor in tensors.items()}
    backbone = to_our_backbone(
        {
            name.removeprefix("backbone."): value
            for name, value in tensors.items()
            if name.startswith("backbone.")
        }
    )
    if (student := architecture(backbone)) is None:
        raise InputError(
            f"nothing in {source} matches a ViT of LingBot-Vision, DINOv2 or dino-trainer; "
            f"its first tensors are {list(backbone)[:3]}"
        )
    heads, implied = to_our_heads({k: v for k, v in tensors.items() if not k.startswith("backbone.")})
    settings = (
        {key: value for key, value in stored.items() if not key.startswith("student.")} | implied | student
    )
    return Pretrained(source, heads | {f"backbone.{k}": v for k, v in backbone.items()}, settings)


def _teacher_of(checkpoint: Checkpoint) -> dict[str, Tensor]:
    names = [name for name in checkpoint.shapes if re.match(r"model\.(teacher\.|[^.]+_branch\.)", name)]
    tensors = checkpoint.read(names)
    return {name.removeprefix("model.").removeprefix("teacher."): tensors[name] for name in names}


def file_in(path: Path) -> Path:
    """`path` if it is a file, and else the weights in that folder, or in its run's last export."""
    if not path.is_dir():
        return path
    for file in ((last_export(path) or path) / name for name in _FILES):
        if file.exists():
            return file
    raise InputError(f"{path} holds no checkpoint, and none of {', '.join(_FILES)}")


def _read_foreign(path: Path) -> dict[str, Tensor]:
    try:
        content = load_file(path) if path.suffix == ".safetensors" else read_checkpoint(path)
    except SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
    for wrapper in _WRAPPERS:
        if isinstance(content, Mapping) and isinstance(content.get(wrapper), Mapping):
            content = content[wrapper]
    tensors = {
        re.sub(r"^(module|dinov2)\.|_orig_mod\.", "", str(name)): value
        for name, value in (content.items() if isinstance(content, Mapping) else ())
        if isinstance(value, Tensor)
    }
    teacher = {name.removeprefix("teacher."): v for name, v in tensors.items() if name.startswith("teacher.")}
    return teacher or tensors


def timm_model(name: str, **arguments: Any) -> nn.Module:
    """timm's pretrained model of that name, without a classifier."""
    try:
        return timm.create_model(name, **{"pretrained": True, "num_classes": 0} | arguments)
    except (RuntimeError, OSError) as error:
        raise InputError(f"timm cannot load {name}: {error}") from error


def _download(name: str) -> dict[str, Tensor]:
    if timm.is_model(name):
        model: Any = timm_model(name)
        # Their tensors alone do not tell these from ViTs that normalise, attend or rotate otherwise.
        if (
            not re.search(r"dinov2|lingbot|\.dino$", name)
            or model.pretrained_cfg["mean"] != IMAGENET_DEFAULT_MEAN
        ):
            raise InputError(f"{name} is none of timm's DINO, DINOv2 or LingBot-Vision ViTs")
        return model.state_dict()
    return _read_foreign(hub_file(name))


def hub_file(name: str) -> Path:
    """The weights of the hub's repository `name`, downloaded once."""
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or name.endswith((".pt", ".pth", ".safetensors")):
        raise InputError(f"{name} does not exist, and is no hub id or known model")
    file = "model.pt" if name.lower().startswith("robbyant/") else "model.safetensors"
    try:
        return Path(hf_hub_download(name, file))
    except OSError as error:
        raise InputError(f"{name} is no path here, and the hub gave no {file} for it: {error}") from error
