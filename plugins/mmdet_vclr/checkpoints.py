"""Checkpoints that load without unpickling objects, timm backbones, and exported weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS, MODELS
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import init_default_scope
from mmengine.runner import CheckpointLoader, Runner
from torch import Tensor

from mmdet_vclr.dataset import OpenWorldDataset
from mmdet_vclr.detector import VCLR
from shapefirst.files import replacing
from shapefirst.weights import load_weights, save_weights
from vclr.weights.files import read_weights
from vclr.weights.mmdet import KIND, predicting_branch


@HOOKS.register_module()
class PlainCheckpointHook(Hook):
    """Keep checkpoints to tensors and plain values, so that `torch.load` opens them with `weights_only`.

    The log's history is the one thing left out, so smoothed values start afresh on resuming.
    """

    priority = "LOWEST"

    def before_run(self, runner: Runner) -> None:
        """A kill can leave `last_checkpoint` empty, just after the newest checkpoint was saved whole."""
        pointer = Path(runner.work_dir, "last_checkpoint")
        saved = [path for name in ("iter", "epoch") for path in pointer.parent.glob(f"{name}_*.pth")]
        if saved and pointer.exists() and not pointer.read_bytes():
            with replacing(pointer) as draft:
                draft.write_text(str(max(saved, key=lambda path: path.stat().st_mtime_ns)))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}
        hub["resumed_keys"] = {key: True for key in hub["runtime_info"]}
        checkpoint.update({key: _plain(value) for key, value in checkpoint.items() if key != "state_dict"})


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_plain(item) for item in value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@CheckpointLoader.register_scheme(prefixes="timm://")
def load_from_timm(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    """The weights of `timm://NAME`. timm's ResNets have the keys of MMDetection's."""
    import timm

    return timm.create_model(filename.removeprefix("timm://"), pretrained=True, num_classes=0).state_dict()


@CheckpointLoader.register_scheme(prefixes="vclr://")
def load_portable(filename: str, map_location: Any = None) -> dict[str, Any]:
    """A `VCLR`'s weights from `vclr://FILE`: the authors' checkpoint, `detrex_vclr`'s, or an export."""
    tensors = read_weights(Path(filename.removeprefix("vclr://"))).tensors
    return {"state_dict": tensors, "meta": {"dataset_meta": dict(OpenWorldDataset.METAINFO)}}


def export_detector(config_file: Path, checkpoint: Path, out: Path) -> None:
    """Write the predicting branch of a training checkpoint, with its MMDetection config, as safetensors.

    Unlike `vclr export`, this takes any backbone and detector, since `load_detector` runs in the host.
    """
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    config = Config.fromfile(config_file).to_dict()
    tensors = predicting_branch(config, saved["state_dict"])
    pipeline = config["test_dataloader"]["dataset"]["pipeline"]
    model = {"model": config["model"], "test_dataloader": {"dataset": {"pipeline": pipeline}}}
    save_weights(out, KIND, model, tensors)


def load_detector(path: Path) -> VCLR:
    """The model that `export_detector` wrote, on the CPU and ready for `mmdet.apis.inference_detector`."""
    stored, tensors = load_weights(path, KIND)
    config = Config(_tupled_scales(stored))
    init_default_scope("mmdet")
    model = MODELS.build(config.model)
    for branch in (model.student, model.teacher):
        branch.load_state_dict(tensors)
    model.cfg = config
    return model.eval()


def _tupled_scales(config: dict[str, Any]) -> dict[str, Any]:
    """JSON has no tuples, and the host's `Resize` takes no list."""
    for step in config["test_dataloader"]["dataset"]["pipeline"]:
        if isinstance(step.get("scale"), list):
            step["scale"] = tuple(step["scale"])
    return config
