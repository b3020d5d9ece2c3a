"""Checkpoints to resume from, and teacher exports, under DINOv2's and DINOv3's file names."""

import pickle
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import Tensor
from torch.optim import Optimizer

from dino_trainer.keys import flatten, with_defaults
from dino_trainer.meta_arch import MetaArch, Tensors
from dino_trainer.sharded import copy_whole, load_sharded, save_sharded, stored_shapes, whole
from shapefirst.errors import InputError
from shapefirst.files import (
    check_header,
    check_same_settings,
    format_header,
    read_json,
    replacing,
    write_json,
)
from shapefirst.pickles import read_checkpoint
from shapefirst.runtime import rank
from shapefirst.weights import load_weights, save_weights

HEADER = format_header("dino-checkpoint", 1)
SHARDED_HEADER = format_header("dino-sharded-checkpoint", 1)
KIND = "dino-teacher"
_LAST, _INDEX = "last_checkpoint.rank_0", "checkpoint.json"
_SHAPING = (
    "plugins",
    "MODEL.META",
    "student.arch",
    "student.depth",
    "student.patch",
    "student.ffn",
    "student.pos",
    "student.num_register",
    "student.qkv",
    "train.centering",
)


class Checkpoint:
    """A `model_<step>.rank_0.pth` file or a `ckpt/<step>` folder.

    Attributes:
        step: the last step that it holds.
        config: its run's config, by dotted key.
        shapes: of its tensors, `model.<name>` and `optimizer.<parameter's index>.<name>`.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tensors: Tensors | None = None
        if path.is_dir():
            saved = read_json(path / _INDEX)
            check_header(path, saved, SHARDED_HEADER)
            self.shapes = stored_shapes(path)
        else:
            try:
                saved = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
            except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
                raise InputError(f"{path} is damaged, or is no checkpoint of dino-trainer") from error
            check_header(path, saved, HEADER)
            self._tensors = flatten({"model": saved["model"], "optimizer": saved["optimizer"]["state"]})
            self.shapes = {name: tensor.shape for name, tensor in self._tensors.items()}
        self.step: int = saved["iteration"]
        self.config: dict[str, Any] = saved["config"]

    def fill(self, tensors: Tensors) -> None:
        """Copy what is stored under their names into `tensors`, whether they are whole or sharded."""
        for name, tensor in tensors.items():
            if self.shapes.get(name) != tensor.shape:
                found = f"has shape {tuple(self.shapes[name])}" if name in self.shapes else "is missing"
                raise InputError(f"{self.path} does not fit this config: {name} {found}")
        if self._tensors is None:
            load_sharded(self.path, tensors)
        else:
            for name, tensor in tensors.items():
                copy_whole(tensor, self._tensors[name])

    def read(self, names: Iterable[str]) -> Tensors:
        """Whole float32 tensors on the CPU."""
        tensors = {name: torch.empty(self.shapes[name]) for name in names}
        self.fill(tensors)
        return tensors

    def restore(self, model: MetaArch, optimizer: Optimizer | None, config: DictConfig) -> None:
        """Go on with this run, or, without an `optimizer`, start another stage from its networks."""
        wanted = {
            key: value for key, value in flatten(config).items() if key.startswith(_SHAPING) or "head" in key
        }
        check_same_settings(self.path, self.config, wanted)
        state = {"model": model.saved(next_stage=optimizer is None)}
        if optimizer is not None:  # moments come from the file; rates and betas stay the config's
            for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                optimizer.state[parameter] = {"step": torch.zeros((), device=parameter.device), **moments}
            state["optimizer"] = optimizer.state_dict()["state"]
        self.fill(flatten(state))


def last_checkpoint(folder: Path) -> Path | None:
    """The checkpoint that a run in `folder` would resume from."""
    return folder / (folder / _LAST).read_text().strip() if (folder / _LAST).exists() else None


def find_checkpoint(path: Path) -> Checkpoint | None:
    """Our checkpoint at `path`, or the last one of the run whose folder it is."""
    path = last_checkpoint(path) or path
    if path.is_file() and path.suffix != ".safetensors":  # DINOv2's files have the same names as ours
        content = read_checkpoint(path)
        ours = isinstance(content, Mapping) and content.get("format") == HEADER["format"]
    else:
        ours = (path / _INDEX).exists()
    return Checkpoint(path) if ours else None


def _save(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        torch.save(content, file)


def save_checkpoint(
    folder: Path, step: int, model: MetaArch, optimizer: Optimizer, config: DictConfig
) -> None:
    """Save the state after `step`, point `last_checkpoint.rank_0` at it, and only then drop older ones.

    Every rank must call it.
    """
    facts, state = {"iteration": step, "config": flatten(config)}, optimizer.state_dict()
    path = folder / (f"ckpt/{step}" if config.train.fsdp else f"model_{step:07d}.rank_0.pth")
    if config.train.fsdp:
        save_sharded(path, flatten({"model": model.saved(), "optimizer": state["state"]}))
    if rank() > 0:
        return
    if config.train.fsdp:
        write_json(path / _INDEX, SHARDED_HEADER | facts)
    else:
        _save(path, {**HEADER, "model": model.saved(), "optimizer": state, **facts})
    with replacing(folder / _LAST) as draft:
        draft.write_text(path.relative_to(folder).as_posix())
    stored = _by_step(folder, "model_*.rank_0.pth") + _by_step(folder, "ckpt/*")
    for _, old in sorted(item for item in stored if item[0] <= step)[: -config.checkpointing.max_to_keep]:
        if old != path:
            shutil.rmtree(old) if old.is_dir() else old.unlink()


def _by_step(folder: Path, pattern: str) -> list[tuple[int, Path]]:
    """What matches `pattern`, with the step that its `*` stands for."""
    before, after = Path(pattern).name.split("*")
    steps = ((path.name.removeprefix(before).removesuffix(after), path) for path in folder.glob(pattern))
    return sorted((int(step), path) for step, path in steps if step.isdecimal())


def last_export(folder: Path) -> Path | None:
    """The folder of the latest teacher that the run in `folder` exported."""
    return next((path for _, path in reversed(_by_step(folder, "eval/training_*"))), None)


def export_teacher(folder: Path, step: int, model: MetaArch, config: DictConfig) -> Path:
    """Write `teacher_checkpoint.pth` and `teacher.safetensors`, and return their `eval/training_<step>`.

    Every rank must call it.
    """
    folder, tensors = folder / "eval" / f"training_{step}", whole(model.exported())
    if rank() == 0:
        _save(folder / "teacher_checkpoint.pth", {**format_header("dino-teacher", 1), "teacher": tensors})
        stored: Any = OmegaConf.to_container(config)
        stored["train"].update(dataset_path="", output_dir=".")  # exports get shared, and paths are private
        stored["MODEL"]["WEIGHTS"] = stored["student"]["pretrained_weights"] = ""
        stored["gram"]["ckpt"] = stored["distillation"]["checkpoint_path"] = ""
        save_weights(folder / "teacher.safetensors", KIND, stored | model.described(), tensors)
    return folder


def load_teacher(path: Path) -> tuple[DictConfig, dict[str, Tensor]]:
    """The config and the tensors (`backbone.*`, `dino_head.*`, ...) of a `teacher.safetensors`."""
    config, tensors = load_weights(path, KIND)
    return with_defaults(config), tensors
