"""The depth completion network."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn
from torch.nn import functional as F

from depth_mdm.decoder import LEVELS, Decoder
from depth_mdm.encoder import DepthEmbedding, JointEncoder
from depth_mdm.fills import smooth_fill
from depth_mdm.settings import DepthSettings
from dino_trainer.backbone import timm_arguments
from dino_trainer.keys import with_defaults
from shapefirst.depth import NEAREST

_HINTS = 2  # maps that an anchored model also sees: its fill, and where depth is valid
_GAIN = 4  # brings a frame's relative log depth to a deviation near 1
_SHAPING = (
    "arch",
    "depth",
    "patch_size",
    "ffn_layer",
    "qkv_bias",
    "layerscale",
    "num_register_tokens",
    "positions",
    "position_grid",
)


@dataclass(frozen=True, kw_only=True)
class Layout:
    """All that a model's tensors depend on, as plain values.

    Attributes:
        student: the backbone, in the keys of the trainer's config.
        layers: the blocks that the decoder reads, each projected to `width`.
        neck, heads: arguments of `ConvStack`. The heads are `depth`, and perhaps `validity`.
        tokens: how many of each modality an image gets by default.
        log_input, log_output: whether the network takes and gives depth's logarithm, or metres.
        anchored: it sees depth relative to the frame's mean and a smooth fill, and gives a factor on that.
        offset_positions: see `JointEncoder`.
    """

    student: dict[str, Any]
    layers: list[int]
    width: int
    neck: dict[str, Any]
    heads: dict[str, dict[str, Any]]
    tokens: int
    log_input: bool = True
    log_output: bool = True
    anchored: bool = False
    offset_positions: bool = False


def new_layout(student: DictConfig, settings: DepthSettings) -> Layout:
    """The layout that a config's `student` and `mdm` sections describe."""
    widths, extra = list(settings.widths), 2 + _HINTS * settings.anchored
    neck = {"inputs": [widths[0] + extra, *[extra] * (LEVELS - 1)], "outputs": [None] * LEVELS}
    head = {"inputs": widths, "widths": widths, "outputs": [*[None] * (LEVELS - 1), 1]}
    return Layout(
        student={key: student[key] for key in _SHAPING},
        layers=[timm_arguments(student)["depth"] - 1],
        width=widths[0],
        neck=neck | {"widths": widths, "blocks": list(settings.neck_blocks)},
        heads={name: head | {"blocks": list(settings.head_blocks)} for name in ("depth", "validity")},
        tokens=math.prod(settings.grid),
        log_output=settings.anchored,
        anchored=settings.anchored,
    )


class DepthModel(nn.ModuleDict):
    """`student`, a config's section, may set what `layout` leaves open, such as stochastic depth."""

    def __init__(self, layout: Layout, student: DictConfig | None = None) -> None:
        merged: Any = OmegaConf.merge(student or with_defaults().student, layout.student)
        backbone = JointEncoder(merged, layout.layers, layout.offset_positions)
        decoder = Decoder(backbone.embed_dim, len(layout.layers), layout.width, layout.neck, layout.heads)
        super().__init__(
            {
                "backbone": backbone,
                "embedding": DepthEmbedding(
                    backbone.embed_dim, backbone.patch_size, _HINTS * layout.anchored
                ),
                "decoder": decoder,
            }
        )
        self.layout, self.patch = layout, backbone.patch_size
        for parameter in decoder.heads["depth"].get_submodule(f"outputs.{LEVELS - 1}").parameters():
            nn.init.zeros_(parameter)  # an anchored model starts as the fill

    def forward(
        self, images: Tensor, metres: Tensor, valid: Tensor, grid: tuple[int, int]
    ) -> tuple[Tensor, Tensor | None]:
        """Dense depth (B, H, W) in metres, and the logits (B, H, W) that the reference has a value.

        Args:
            images: RGB (B, 3, H, W) in [0, 1].
            metres: (B, H, W), read only where the boolean `valid` is set. A patch with none is hidden.
            grid: the rows and columns of tokens that both are resized to.
        """
        layout, size, valid = self.layout, (images.shape[2], images.shape[3]), valid[:, None]
        values = metres[:, None].where(valid, 1).float()
        values = values.log() if layout.log_input else values
        anchor, hints = values.new_zeros(()), None
        if layout.anchored:
            mean = (values * valid).sum((2, 3), keepdim=True) / valid.sum((2, 3), keepdim=True).clamp(min=1)
            anchor, values = smooth_fill(values, valid), _GAIN * (values - mean)
            hints = torch.cat([_GAIN * (anchor - mean), valid], 1)
        pixels = grid[0] * self.patch, grid[1] * self.patch
        if pixels != size:
            images = F.interpolate(images, pixels, mode="bilinear", antialias=True)
        values, known = F.interpolate(torch.cat([values * valid, valid], 1), pixels).chunk(2, 1)
        tokens, marker = self["embedding"](values, None if hints is None else F.interpolate(hints, pixels))
        summary, grids = self["backbone"](
            images, tokens, F.max_pool2d(known, self.patch).flatten(1) > 0, marker
        )
        maps = self["decoder"](summary, grids, size, hints)
        depth = (maps["depth"][:, None] + anchor)[:, 0]
        if (
            layout.log_output
        ):  # the bounds keep it finite, and the gradient passes them so that it can come back
            depth = (depth.detach().clamp(math.log(NEAREST), 10) + (depth - depth.detach())).exp()
        return depth, maps.get("validity")
