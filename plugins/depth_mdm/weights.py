"""Whole depth models: our exports, and the `model.pt` files of LingBot-Depth."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from depth_mdm.decoder import ACTIVATIONS, LEVELS, NORMS, UPSAMPLERS
from depth_mdm.model import DepthModel, Layout
from dino_trainer.checkpoints import KIND
from dino_trainer.layouts import architecture, renamed, to_our_backbone
from dino_trainer.pretrained import file_in, hub_file
from shapefirst.errors import InputError
from shapefirst.pickles import read_checkpoint
from shapefirst.weights import load_weights

_RENAMED = (
    (r"^encoder\.output_projections", "decoder.projections"),
    (r"^encoder\.backbone\.depth_patch_embed", "embedding"),
    (r"^neck", "decoder.neck"),
    (r"^depth_head", "decoder.heads.depth"),
    (r"^mask_head", "decoder.heads.validity"),
    (r"\.(in|out)put_blocks", r".\1puts"),
    (r"\.res_blocks(\.\d+\.\d+)\.layers", r".stages\1"),
    (r"\.resamplers", ".upsamplers"),
)


def read_model(source: str) -> tuple[Layout, dict[str, Tensor]]:
    """The layout and the tensors of a run's folder, an export, or a released model by path or hub id."""
    path = file_in(Path(source)) if Path(source).exists() else hub_file(source)
    if path.suffix != ".safetensors":
        return _released(source, read_checkpoint(path))
    config, tensors = load_weights(path, KIND)
    if "depth_model" not in config:
        raise InputError(f"{source} is no depth model; train one from it with student.pretrained_weights")
    return Layout(**config["depth_model"]), tensors


def load_model(source: str) -> DepthModel:
    """The same as a model in evaluation mode."""
    layout, tensors = read_model(source)
    model = DepthModel(layout)
    load_all(model, tensors, source)
    return model.eval()


def load_all(model: DepthModel, tensors: Mapping[str, Tensor], source: str) -> None:
    """Load every tensor, or say which do not fit."""
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"the tensors of {source} do not fit its own config: {error}") from error


def _released(source: str, content: Any) -> tuple[Layout, dict[str, Tensor]]:
    if not isinstance(content, Mapping) or not {"model", "model_config"} <= content.keys():
        raise InputError(
            f"{source} is neither a LingBot-Depth model.pt nor a run's folder or teacher.safetensors"
        )
    config, tensors = content["model_config"], renamed(content["model"], _RENAMED)
    prefix, encoder = "encoder.backbone.", config["encoder"]
    backbone = to_our_backbone(
        {k.removeprefix(prefix): tensors.pop(k) for k in list(tensors) if k.startswith(prefix)}
    )
    if (student := architecture(backbone)) is None or encoder.get("img_depth_fuse_mode") != "cat_token":
        raise InputError(f"{source} has an encoder of another kind than LingBot-Depth's: {encoder}")
    # The statistics are ImageNet's, as ours, and the mask token is never used.
    for name in ("encoder.image_mean", "encoder.image_std"):
        tensors.pop(name, None)
    tensors |= {f"backbone.{name}": tensor for name, tensor in backbone.items() if name != "mask_token"}
    # Its modality vectors are constants, which every layer norm takes out again.
    tensors["embedding.modalities"] = torch.zeros(2, backbone["cls_token"].shape[2])
    depth, layers = sum(name.endswith("qkv.weight") for name in backbone), encoder["intermediate_layers"]
    heads = {"depth": config["depth_head"], "validity": config.get("mask_head")}
    layout = Layout(
        student={key.removeprefix("student."): value for key, value in student.items()},
        layers=list(range(depth - layers, depth) if isinstance(layers, int) else layers),
        width=encoder["dim_out"],
        neck=_stack(source, config["neck"]),
        heads={name: _stack(source, head) for name, head in heads.items() if head},
        tokens=config.get("num_tokens_range", [3600])[-1],
        log_input=config.get("remap_depth_in", "log") == "log",
        log_output=config.get("remap_depth_out", "exp") == "exp",
        offset_positions=not re.search(r"_reg$", encoder["backbone"]),
    )
    return layout, tensors


def _stack(source: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """`ConvStack`'s arguments for a released stack, with the release's defaults."""

    def each(value: Any) -> list[Any]:
        return list(value) if isinstance(value, list | tuple) else [value] * LEVELS

    norms = [stored.get("res_block_in_norm", "layer_norm"), stored.get("res_block_hidden_norm", "group_norm")]
    activation, upsamplers = stored.get("activation", "relu"), each(stored["resamplers"])
    if unknown := {*norms, activation, *upsamplers} - {*NORMS, *ACTIVATIONS, *UPSAMPLERS}:
        raise InputError(f"{source} has a decoder with parts that are not known here: {sorted(unknown)}")
    return {
        "inputs": each(stored["dim_in"]),
        "widths": each(stored["dim_res_blocks"]),
        "outputs": each(stored["dim_out"]),
        "blocks": each(stored.get("num_res_blocks", 1)),
        "upsamplers": upsamplers,
        "norms": norms,
        "activation": activation,
        "expansion": stored.get("dim_times_res_block_hidden", 1),
    }
