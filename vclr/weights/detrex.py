"""Checkpoints of detectron2's trainers: the authors', and those of `detrex_vclr`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shapefirst.errors import InputError
from shapefirst.files import check_header, format_header
from vclr.weights.portable import Portable, Settings, Tensors, apply_rules, count_layers, renamed

HEADER = format_header("vclr-detrex", 1)
TEACHER_SUFFIX = ".ema"
AUTHORS_KEY = "post_layernorm.weight"  # which no other checkpoint has

_RESNET = (
    (r"^backbone\.stem\.", "backbone.model."),
    (r"^backbone\.res(\d)\.", lambda match: f"backbone.model.layer{int(match[1]) - 1}."),
    (r"^(backbone\..*)conv(\d)\.norm\.", r"\1bn\2."),
    (r"\.shortcut\.norm\.", ".downsample.1."),
    (r"\.shortcut\.", ".downsample.0."),
)
_AUTHORS = (
    (r"^mapping_fpn_features_for_seg\.", "mask_head.residual."),
    (r"^post_layernorm\.", "mask_head.norm."),
)
_PROTOTYPES = "transformer.decoder.mask_embed."
_UNUSED = ("label_enc.", "ROI_embed.", "class_embed.", "bbox_embed.", "mask_embed.", _PROTOTYPES)


def portable_name(key: str) -> str:
    """The portable name of a tensor of a `Detector` that may have detectron2's ResNet."""
    return apply_rules(_RESNET, key)


def resnet(tensors: Mapping[str, Tensor], **options: Any) -> dict[str, Any]:
    """The `Settings.backbone` of the detectron2 ResNet in `tensors`."""
    blocks = count_layers(tensors, "backbone.res4.")
    bottleneck = "backbone.res2.0.conv3.weight" in tensors
    depth = ({6: 50, 23: 101, 36: 152} if bottleneck else {2: 18, 6: 34}).get(blocks)
    if depth is None:
        raise InputError("the backbone is no ResNet of 18, 34, 50, 101 or 152 layers")
    return {"type": "timm", "name": f"resnet{depth}", **options}


def from_plugin(path: Path, state: Any, record: Mapping[str, Any]) -> Portable:
    """From the state dict of a `detrex_vclr.VCLR`, and the `record` in its metadata."""
    check_header(path, record, HEADER)
    if "obstacle" in record:
        raise InputError(f"{path} cannot run without its host: {record['obstacle']}")
    suffix = TEACHER_SUFFIX if record["predict_with"] == "teacher" else ""
    tensors = {key: state[key + suffix] for key in state if not key.endswith(TEACHER_SUFFIX)}
    return Portable(Settings(**record["settings"]), renamed(tensors, portable_name))


def from_authors(state: Mapping[str, Tensor]) -> Portable:
    """From the `ema_state` or the `model` of the authors' checkpoint."""
    kept = {apply_rules(_AUTHORS, key): value for key, value in state.items() if not key.startswith(_UNUSED)}
    settings = Settings(backbone=resnet(state), queries=len(state["transformer.tgt_embed.weight"]))
    return Portable(settings, renamed(kept, portable_name) | _stacked_prototypes(state))


def _stacked_prototypes(state: Mapping[str, Tensor]) -> Tensors:
    """The authors keep an MLP for each set, the encoder's last. `MaskHead` stacks them, that one first."""
    sets = count_layers(state, _PROTOTYPES)
    stacked: Tensors = {}
    for layer in range(3):
        weight, bias = (
            torch.stack([state[f"{_PROTOTYPES}{index}.layers.{layer}.{part}"] for index in range(sets)]).roll(
                1, 0
            )
            for part in ("weight", "bias")
        )
        name = f"mask_head.prototypes.{2 * layer}"
        stacked |= {f"{name}.weight": weight.mT, f"{name}.bias": bias[:, None]}
    return stacked
