"""From RGB tokens to full-resolution maps, by stacks of convolutions that double it level by level."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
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
        """Maps (B, C, 2ˡ·h, 2ˡ·w) for each of the first levels l, in and out."""
        states: list[Tensor] = []
        for level, maps in enumerate(levels):
            maps = self.inputs[level](maps)
            states.append(
                self.stages[level](self.upsamplers[level - 1](states[-1]) + maps if level else maps)
            )
        return [project(state) for project, state in zip(self.outputs, states, strict=False)]

    def ends_linearly(self) -> bool:
        """Whether its last level only enlarges bilinearly, convolves and adds."""
        enlarge = self.get_submodule(f"upsamplers.{LEVELS - 2}.0")
        return (
            getattr(enlarge, "mode", None) == "bilinear"
            and not list(self.stages[-1].children())
            and isinstance(self.inputs[-1], nn.Conv2d)
            and isinstance(self.outputs[-2], nn.Identity)
        )


def _last_level(neck: Any, head: Any, below: Tensor, extra: Tensor) -> Tensor:
    """A head's map (B, 1, H, W), if it and the neck end linearly, without their wide maps at that size.

    `below` (B, C, H/2, W/2) joins the neck's and the head's level before. `extra` is the neck's last input.
    The layers multiply out to one 3×3 kernel, whose nine taps can be mixed before the enlargement. It runs
    in float32, since bf16 would cut a depth of 3 m into steps of 16 mm.
    """
    with torch.autocast(below.device.type, enabled=False):
        layers = (
            head.outputs[-1],
            head.inputs[-1],
            head.upsamplers[-1][1],
            neck.inputs[-1],
            neck.upsamplers[-1][1],
        )
        (out, link, own, side, shared), biases = (
            [getattr(layer, part).float() for layer in layers] for part in ("weight", "bias")
        )
        out = out.flatten(1)
        through = out @ link.flatten(1)
        bias = biases[0] + out @ (biases[1] + biases[2]) + through @ (biases[3] + biases[4])
        kernel = torch.cat([through @ shared.flatten(1), out @ own.flatten(1)], 1).view(-1, 9).T
        taps = F.interpolate(
            F.conv2d(below.float(), kernel[..., None, None]).contiguous(), scale_factor=2, mode="bilinear"
        )
        taps, (height, width) = F.pad(taps, (1, 1, 1, 1), mode="replicate"), extra.shape[2:]
        start = F.conv2d(extra, (through @ side.flatten(1))[..., None, None], bias)
        windows = product(range(3), repeat=2)
        return sum(
            (
                tap[..., y : y + height, x : x + width]
                for tap, (y, x) in zip(taps.split(1, 1), windows, strict=True)
            ),
            start,
        )


class Decoder(nn.Module):
    """A shared neck and one head for each of `heads`; all are given as the arguments of `ConvStack`."""

    def __init__(
        self, dim: int, layers: int, width: int, neck: dict[str, Any], heads: dict[str, dict[str, Any]]
    ) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(dim, width, 1) for _ in range(layers))
        self.summary = nn.Identity() if dim == width else nn.Linear(dim, width)
        self.neck = ConvStack(**neck)
        stacks = {name: ConvStack(**head) for name, head in heads.items()}
        self.heads = nn.ModuleDict(stacks)
        self.folds = not neck["outputs"][-1] and all(
            stack.ends_linearly() for stack in (self.neck, *stacks.values())
        )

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
        shared, results = self.neck(levels[:-1] if self.folds else levels), {}
        for name, head in self.heads.items():
            maps = head(shared)[-1]
            if self.folds:
                maps = _last_level(self.neck, head, torch.cat([shared[-1], maps], 1), levels[-1])
            results[name] = F.interpolate(maps.float(), size, mode="bilinear")[:, 0]
        return results


def _positions(shape: tuple[int, int], size: tuple[int, int], device: torch.device) -> Tensor:
    """The x and y (2, h, w) of each cell's centre, in an image of `size` whose corners lie at distance 1."""
    y, x = (
        (torch.arange(1, 2 * cells, 2, device=device) / cells - 1) * side / math.hypot(*size)
        for cells, side in zip(shape, size, strict=True)
    )
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))
