"""Checkpoints to resume from, and teacher exports, under DINOv2's file names."""

import pickle
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn
from torch.optim import Optimizer

from dino_trainer.config import flatten
from shapefirst.errors import InputError
from shapefirst.files import check_header, check_same_settings, format_header, replacing
from shapefirst.weights import load_weights, save_weights

HEADER = format_header("dino-checkpoint", 1)
KIND = "dino-teacher"
_LAST = "last_checkpoint.rank_0"


def _save(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(content, file)


def save_checkpoint(
    folder: Path, step: int, model: nn.Module, optimizer: Optimizer, config: DictConfig
) -> None:
    """Save the state after `step`, point `last_checkpoint.rank_0` at it, and only then drop older ones."""
    path = folder / f"model_{step:07d}.rank_0.pth"
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    _save(path, {**HEADER, **state, "iteration": step, "config": flatten(config)})
    with replacing(folder / _LAST) as draft:
        draft.write_text(path.name)
    so_far = sorted(other for other in folder.glob("model_*.rank_0.pth") if other.name <= path.name)
    for old in so_far[: -config.checkpointing.max_to_keep]:
        old.unlink()


def last_checkpoint(folder: Path) -> Path | None:
    """The checkpoint that a run in `folder` would resume from."""
    return folder / (folder / _LAST).read_text().strip() if (folder / _LAST).exists() else None


def load_checkpoint(path: Path, model: nn.Module, optimizer: Optimizer | None, config: DictConfig) -> int:
    """Restore `model`, and `optimizer` if given. Returns the step that comes next."""
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{path} is damaged, or is no checkpoint of dino-trainer") from error
    check_header(path, saved, HEADER)
    shaping = (
        "plugins",
        "MODEL.META",
        "student.arch",
        "student.depth",
        "student.patch",
        "student.ffn",
        "train.centering",
    )
    wanted = {
        key: value for key, value in flatten(config).items() if key.startswith(shaping) or "head" in key
    }
    check_same_settings(path, saved["config"], wanted)
    try:
        model.load_state_dict(saved["model"])
    except RuntimeError as error:
        raise InputError(f"{path} does not fit this config: {error}") from error
    if optimizer is not None:
        # Moments come from the file; rates and betas stay the config's.
        optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["optimizer"]["state"]})
    return saved["iteration"] + 1


def export_teacher(folder: Path, step: int, teacher: dict[str, torch.Tensor], config: DictConfig) -> Path:
    """Return `eval/training_<step>`, with `teacher_checkpoint.pth` and `teacher.safetensors` written."""
    folder = folder / "eval" / f"training_{step}"
    tensors = {name: tensor.cpu() for name, tensor in teacher.items()}
    _save(folder / "teacher_checkpoint.pth", {**format_header("dino-teacher", 1), "teacher": tensors})
    stored: Any = OmegaConf.to_container(config)
    stored["train"].update(dataset_path="", output_dir=".")  # exports get shared, and paths are private
    stored["MODEL"]["WEIGHTS"] = ""
    save_weights(folder / "teacher.safetensors", KIND, stored, tensors)
    return folder


def load_teacher(path: Path) -> tuple[DictConfig, dict[str, torch.Tensor]]:
    """The config and the tensors (`backbone.*`, `dino_head.*`, ...) of a `teacher.safetensors`."""
    config, tensors = load_weights(path, KIND)
    return OmegaConf.create(config), tensors
