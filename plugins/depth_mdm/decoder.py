"""From RGB tokens to full-resolution maps, by stacks of convolutions that double it level by level."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 5
NORMS: dict[str, Callable[[int], nn.Module]] = {
    "none": nn.Identity,
    "layer_norm": partial(nn.GroupNorm, 1),
    "group_norm": lambda width: nn.GroupNorm(width // 32, width),
    "instance_norm": nn.InstanceNorm2d,
}
ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": partial(nn.LeakyReLU, 0.2),
    "silu": nn.SiLU,
    "elu": nn.ELU,
}
_conv = partial(nn.Conv2d, kernel_size=3, padding=1, padding_mode="replicate")


def _transposed(before: int, after: int) -> list[nn.Module]:
    layer = nn.ConvTranspose2d(before, after, 2, 2)
    layer.weight.data.copy_(layer.weight.data[..., :1, :1].clone())  # starts free of a chequered pattern
    return [layer, _conv(after, after)]


UPSAMPLERS: dict[str, Callable[[int, int], list[nn.Module]]] = {
    "conv_transpose": _transposed,
    "bilinear": lambda before, after: [nn.Upsample(scale_factor=2, mode="bilinear"), _conv(before, after)],
    "nearest": lambda before, after: [nn.Upsample(scale_factor=2), _conv(before, after)],
    "pixel_shuffle": lambda before, after: [
        _conv(before, 4 * after),
        nn.PixelShuffle(2),
        _conv(after, after),
    ],
}


class _Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class ConvStack(nn.Module):
    """At each level: add its input, refine, emit, enlarge. None in `inputs` or `outputs` is no projection."""

    def __init__(
        self,
        *,
        inputs: Sequence[int | None],
        widths: Sequence[int],
        outputs: Sequence[int | None],
        blocks: Sequence[int],
        upsamplers: Sequence[str] = ("conv_transpose",) * 3 + ("bilinear",),
        norms: Sequence[str] = ("none", "none"),
        activation: str = "relu",
        expansion: int = 1,
    ) -> None:
        super().__init__()

        def project(before: int | None, after: int | None) -> nn.Module:
            return nn.Conv2d(before, after, 1) if before and after else nn.Identity()

        def block(width: int) -> _Residual:
            steps = zip(norms, (width, expansion * width), (expansion * width, width), strict=True)
            return _Residual(
                *(
                    part
                    for norm, a, b in steps
                    for part in (NORMS[norm](a), ACTIVATIONS[activation](), _conv(a, b))
                )
            )

        self.inputs = nn.ModuleList(map(project, inputs, widths))
        self.outputs = nn.ModuleList(map(project, widths, outputs))
        self.stages = nn.ModuleList(
            nn.Sequential(*map(block, [width] * count)) for width, count in zip(widths, blocks, strict=True)
        )
        self.upsamplers = nn.ModuleList(
            nn.Sequential(*UPSAMPLERS[kind](before, after))
            for kind, before, after in zip(upsamplers, widths, widths[1:], strict=False)
        )

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        """Maps (B, C, 2ˡ·h, 2ˡ·w) for each level l, in and out."""
        states: list[Tensor] = []
        for level, maps in enumerate(levels):
            maps = self.inputs[level](maps)
            states.append(
                self.stages[level](self.upsamplers[level - 1](states[-1]) + maps if level else maps)
            )
        results = [project(state) for project, state in zip(self.outputs[:-1], states, strict=False)]
        if not isinstance(last := self.outputs[-1], nn.Conv2d):
            return [*results, states[-1]]
        with torch.autocast(
            maps.device.type, enabled=False
        ):  # bf16 would cut a depth of 3 m into steps of 16 mm
            return [
                *results,
                F.conv2d(states[-1].float(), last.weight.float(), last.get_parameter("bias").float()),
            ]


class Decoder(nn.Module):
    """A shared neck and one head for each of `heads`; all are given as the arguments of `ConvStack`."""

    def __init__(
        self, dim: int, layers: int, width: int, neck: dict[str, Any], heads: dict[str, dict[str, Any]]
    ) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(dim, width, 1) for _ in range(layers))
        self.summary = nn.Identity() if dim == width else nn.Linear(dim, width)
        self.neck = ConvStack(**neck)
        self.heads = nn.ModuleDict({name: ConvStack(**head) for name, head in heads.items()})

    def forward(
        self, summary: Tensor, grids: list[Tensor], size: tuple[int, int], hints: Tensor | None
    ) -> dict[str, Tensor]:
        """Each head's float32 map (B, H, W) at `size`.

        `summary` (B, D) is the class token, and `grids` are each read layer's RGB tokens (B, h, w, D).
        `hints` (B, C, H, W) join the pixels' positions at every level.
        """
        tokens = self.summary(summary)[..., None, None]
        for project, grid in zip(self.projections, grids, strict=True):
            tokens = tokens + project(grid.permute(0, 3, 1, 2))
        levels = []
        for level in range(LEVELS):
            shape = tokens.shape[2] << level, tokens.shape[3] << level
            parts = [
                *[tokens] * (not level),
                _positions(shape, size, tokens.device).expand(len(tokens), -1, -1, -1),
            ]
            parts += [] if hints is None else [F.adaptive_avg_pool2d(hints, shape)]
            levels.append(torch.cat(parts, 1).contiguous(memory_format=torch.channels_last))
        shared = self.neck(levels)
        return {
            name: F.interpolate(head(shared)[-1], size, mode="bilinear")[:, 0]
            for name, head in self.heads.items()
        }


def _positions(shape: tuple[int, int], size: tuple[int, int], device: torch.device) -> Tensor:
    """The x and y (2, h, w) of each cell's centre, in an image of `size` whose corners lie at distance 1."""
    y, x = (
        (torch.arange(1, 2 * cells, 2, device=device) / cells - 1) * side / math.hypot(*size)
        for cells, side in zip(shape, size, strict=True)
    )
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))
