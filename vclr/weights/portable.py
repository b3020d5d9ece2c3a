"""A trained model as settings and tensors, under the names of `vclr.model.detector.Detector`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapefirst.errors import InputError
from vclr.model.backbones import BACKBONES, Neck
from vclr.model.detector import Detector
from vclr.model.transformer import Transformer

Tensors = dict[str, Tensor]
Rules = Sequence[tuple[str, Any]]
BOX_INPUT = "transformer.decoder.ref_point_head.layers.0.weight"
_TRAINING_ONLY = re.compile(r"^denoising\.|\.num_batches_tracked$|\.relative_position_index$")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What the tensors' shapes do not tell. The defaults are those of the authors' release.

    Attributes:
        backbone: a `type` from `vclr.model.backbones.BACKBONES`, and its arguments.
        groups: of the neck's norms.
        mean, std: of RGB values from 0 to 255.
        size: the short side that images are resized to, and the most that their long side may be.
        antialias: whether shrinking smooths, as in detectron2, or not, as in MMDetection.
    """

    backbone: Mapping[str, Any]
    queries: int
    heads: int = 8
    groups: int = 32
    temperature: float = 10000.0
    offset: float = -0.5
    box_eps: float = 1e-3
    mean: Sequence[float] = (123.675, 116.28, 103.53)
    std: Sequence[float] = (58.395, 57.12, 57.375)
    size: Sequence[int] = (800, 1333)
    antialias: bool = True
    max_per_img: int = 300
    nms_iou: float = 0.7


class Portable(NamedTuple):
    """The predicting branch of a model, less what only training needs."""

    settings: Settings
    tensors: Tensors

    def build(self) -> Detector:
        """The detector, on the CPU and in evaluation mode."""
        settings, tensors = self
        try:
            options = dict(settings.backbone)
            if "/" in options.get("name", "") or ":" in options.get("name", "") or "pretrained" in options:
                raise InputError(f"the stored backbone {options} would fetch something, which no export does")
            backbone = BACKBONES[options.pop("type")](**options)
            levels, dim = tensors["transformer.level_embeds"].shape
            layer = "transformer.decoder.layers.0"
            transformer = Transformer(
                variant="dino" if "transformer.tgt_embed.weight" in tensors else "deformable",
                queries=settings.queries,
                dim=dim,
                hidden=len(tensors[f"{layer}.ffns.0.layers.0.0.bias"]),
                heads=settings.heads,
                levels=levels,
                points=len(tensors[f"{layer}.attentions.1.attention_weights.bias"])
                // (settings.heads * levels),
                encoder_layers=count_layers(tensors, "transformer.encoder.layers."),
                decoder_layers=count_layers(tensors, "transformer.decoder.layers."),
                box_sines=tensors[BOX_INPUT].shape[1] // 4 if BOX_INPUT in tensors else None,
            )
            detector = Detector(
                backbone=backbone,
                neck=Neck(channels=backbone.channels, dim=dim, levels=levels, groups=settings.groups),
                transformer=transformer,
                mask_head="lean" if count_layers(tensors, "mask_head.laterals.") else "wide",
                mask_channels=len(tensors["mask_head.norm.bias"]),
                temperature=settings.temperature,
                offset=settings.offset,
                box_eps=settings.box_eps,
            )
        except KeyError as error:
            raise InputError(
                f"these are not the weights of a whole v-CLR model: {error} is missing"
            ) from error
        fill(detector, tensors, str)
        return detector.eval()


def count_layers(tensors: Mapping[str, Tensor], prefix: str) -> int:
    """How many modules the list at `prefix` has."""
    return len({key.removeprefix(prefix).split(".")[0] for key in tensors if key.startswith(prefix)})


def apply_rules(rules: Rules, key: str) -> str:
    """`key` after each regular expression in turn has been replaced."""
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def renamed(tensors: Mapping[str, Tensor], rename: Callable[[str], str]) -> Tensors:
    """`tensors` under their portable names, less those that only training needs."""
    return {name: value for key, value in tensors.items() if not _TRAINING_ONLY.search(name := rename(key))}


@torch.no_grad()
def fill(model: nn.Module, tensors: Mapping[str, Tensor], rename: Callable[[str], str]) -> None:
    """Copy portable `tensors` into `model`, whose keys `rename` turns into theirs. All of them must fit."""
    places = renamed(model.state_dict(), rename)
    if (
        BOX_INPUT in places.keys() & tensors.keys()
        and places[BOX_INPUT].numel() == 2 * tensors[BOX_INPUT].numel()
    ):
        # Twice the `box_sines` put one more pair of a sine and a cosine after each pair.
        tensors = {**tensors, BOX_INPUT: F.pad(tensors[BOX_INPUT].unflatten(1, (-1, 2)), (0, 2)).flatten(1)}
    faults = [f"{key} is missing" for key in places if key not in tensors]
    for key, value in tensors.items():
        if key not in places and value.any():  # a bias of zeros needs no place
            faults.append(f"{key} has no place")
        elif key in places and places[key].shape != value.shape:
            faults.append(f"{key} is {tuple(value.shape)}, where the model has {tuple(places[key].shape)}")
    if faults:
        raise InputError(f"{len(faults)} tensors do not fit the model: {'; '.join(faults[:3])}")
    for key, place in places.items():
        place.copy_(tensors[key])
