"""The validated segments of image files, and pictures of them."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_tensor

from dino_trainer.backbone import Backbone
from dino_trainer.checkpoints import load_teacher
from dinov2_boundary.head import BoundaryHead
from dinov2_boundary.segments import Segments, find_segments, render_segments
from dinov2_boundary.settings import BoundarySettings
from shapefirst.errors import InputError
from shapefirst.runtime import default_device

_CENTER = "boundary_branch.center.value"


class LineFinder:
    """Squashes an image to `size` pixels and finds its segments as training would.

    `weights` is a `teacher.safetensors` that was trained with this plugin. Without it the field is
    untrained: seeded uniform random values, as in the paper's appendix 8.
    """

    def __init__(self, size: int = 256, weights: Path | None = None) -> None:
        self.size, self.device = size, default_device()
        self.settings, self.patch = BoundarySettings(), 16
        self.teacher: torch.nn.ModuleDict | None = None
        if weights is not None:
            self._load(weights)
        if size % self.patch:
            raise InputError(f"the size {size} is no multiple of the patch size {self.patch}")

    def _load(self, weights: Path) -> None:
        config, tensors = load_teacher(weights)
        if _CENTER not in tensors:
            raise InputError(
                f"{weights} has no boundary head: it was trained without plugins: [dinov2_boundary]"
            )
        self.settings, self.patch = BoundarySettings(**config.boundary), config.student.patch_size
        self.center, self.temperature = tensors[_CENTER].to(self.device), config.teacher.teacher_temp
        backbone = Backbone(config.student)
        head = BoundaryHead(backbone.embed_dim, self.settings.tile(self.patch), self.settings)
        self.teacher = (
            torch.nn.ModuleDict({"backbone": backbone, "boundary_head": head}).to(self.device).eval()
        )
        self.teacher.load_state_dict({name: tensors[name] for name in self.teacher.state_dict()})

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Segments:
        """The segments of a batch of one, in the pixels of the squashed image."""
        pixels = to_tensor(image.resize((self.size, self.size), Image.Resampling.BICUBIC))[None].to(
            self.device
        )
        return find_segments(self._field(pixels), pixels, self.settings)

    def _field(self, pixels: Tensor) -> Tensor:
        if self.teacher is None:
            side = self.size // self.settings.stride
            return torch.rand(1, side, side, 4, generator=torch.Generator().manual_seed(0)).to(self.device)
        tokens = self.teacher["backbone"](pixels)[1].unflatten(1, (self.size // self.patch, -1))
        head: Any = self.teacher["boundary_head"]
        return head.field(tokens, self.center, self.temperature)[0]

    def _original(self, points: Tensor, image: Image.Image) -> Tensor:
        """Points (..., 2) of the squashed image in the pixels of `image`, centres on integers in both."""
        return (points.cpu().double() + 0.5) * torch.tensor(image.size) / self.size - 0.5

    def lines(self, image: Image.Image, segments: Segments) -> list[list[float]]:
        """`segments` as [x₁, y₁, x₂, y₂] in the pixels of `image`, with pixel centres on integers."""
        ends = segments.lines[0, : int(segments.counts[0])].unflatten(1, (2, 2))
        return self._original(ends, image).flatten(1).round(decimals=2).tolist()

    def picture(self, image: Image.Image, segments: Segments) -> Image.Image:
        """`image` with its forced tokens in blue, its corners in yellow and its segments in red."""
        side, tile = self.size // self.settings.stride, self.settings.tile(self.patch)
        tokens = render_segments(segments, (side, side), tile, self.settings)[2][0]
        opacity = Image.fromarray(tokens.byte().mul(96).cpu().numpy()).resize(
            image.size, Image.Resampling.NEAREST
        )
        picture = Image.composite(Image.new("RGB", image.size, "dodgerblue"), image, opacity)
        draw, pen = ImageDraw.Draw(picture), max(1, round(max(image.size) / 256))
        for x, y in self._original(segments.corners[0, : int(segments.corner_counts[0])], image).tolist():
            draw.ellipse((x - pen * 0.7, y - pen * 0.7, x + pen * 0.7, y + pen * 0.7), fill="yellow")
        for line in self.lines(image, segments):
            draw.line(line, fill="red", width=pen)
        return picture
