"""How a `VCLR` lies in detectron2's checkpoints.

The student has plain names such as `backbone.*`, and the teacher's end in `.ema`. The host can then start
the student from a backbone's or a DINO's file, whose names it matches by their endings. The state dict's
metadata describes the model, so that `vclr export` needs no config.
"""

from dataclasses import asdict
from typing import Any

from torch import nn

from shapefirst.errors import InputError
from vclr.model.backbones import BACKBONES, Neck
from vclr.weights.detrex import AUTHORS_KEY, HEADER, TEACHER_SUFFIX, resnet
from vclr.weights.portable import Settings


def to_stored(model: Any, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """A state dict hook."""
    for branch, suffix in ((f"{prefix}student.", ""), (f"{prefix}teacher.", TEACHER_SUFFIX)):
        for key in [key for key in state if key.startswith(branch)]:
            state[prefix + key.removeprefix(branch) + suffix] = state.pop(key)
    record = {**HEADER, "predict_with": model.predict_with}
    try:
        metadata["shapefirst"] = record | {"settings": asdict(_settings(model))}
    except InputError as error:
        metadata["shapefirst"] = record | {"obstacle": str(error)}


def from_stored(state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A hook before loading. Where the file has no teacher, it becomes a copy of the student."""
    if prefix + AUTHORS_KEY in state:
        raise InputError(
            "this is a checkpoint of the v-CLR authors' code, whose EMA weights the host would pass over: "
            "give it as model.weights=FILE, with train.init_checkpoint=''"
        )
    for key in [key for key in state if key.startswith(prefix) and not key.endswith(TEACHER_SUFFIX)]:
        name, value = key.removeprefix(prefix), state.pop(key)
        state[f"{prefix}student.{name}"] = value
        state[f"{prefix}teacher.{name}"] = state.pop(key + TEACHER_SUFFIX, value)


def _settings(model: Any) -> Settings:
    detector = model.student
    parts = [module for module in detector.neck.modules() if not list(module.children())]
    groups = {module.num_groups for module in parts if isinstance(module, nn.GroupNorm)}
    plain = all(isinstance(module, nn.Conv2d | nn.GroupNorm | nn.ModuleList) for module in parts)
    if not (isinstance(detector.neck, Neck) or (type(detector.neck).__name__ == "ChannelMapper" and plain)):
        raise InputError(
            "its neck is neither vclr's Neck nor a ChannelMapper of convolutions and group norms"
        )
    return Settings(
        backbone=_backbone(detector),
        queries=detector.transformer.two_stage_num_proposals,
        heads=detector.transformer.decoder.layers[0].attentions[1].num_heads,
        groups=min(groups, default=1),
        temperature=detector.temperature,
        offset=detector.offset,
        box_eps=detector.box_eps,
        **model.pixel_settings,
        **asdict(model.postprocess),
    )


def _backbone(detector: Any) -> dict[str, Any]:
    backbone = detector.backbone
    for name, kind in BACKBONES.items():
        if type(backbone) is kind:
            return {"type": name, **backbone.arguments}
    convolutions = [module for module in backbone.modules() if isinstance(module, nn.Conv2d)]
    if not hasattr(backbone, "res3") or any(module.dilation != (1, 1) for module in convolutions):
        raise InputError(f"its backbone, a {type(backbone).__name__}, is no plain ResNet and none of vclr's")
    first = backbone.res3[0]
    return resnet(
        backbone.state_dict(prefix="backbone."),
        stages=[int(name.removeprefix("res")) - 1 for name in backbone.output_shape()],
        stride_in_1x1=hasattr(first, "conv3") and first.conv1.stride == (2, 2),
    )
