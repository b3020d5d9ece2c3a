"""The validated segments of image files, and pictures of them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.functional import to_tensor

from dino_trainer.pretrained import Pretrained, read_pretrained
from dinov2_boundary.head import BoundaryHead
from dinov2_boundary.segments import Segments, find_segments, render_segments
from dinov2_boundary.settings import BoundarySettings
from shapefirst.errors import InputError
from shapefirst.runtime import default_device

_CENTER = "boundary_branch.center.value"


class Fields:
    """Boundary fields as a teacher's head reads them. Without one they are seeded uniform noise."""

    def __init__(self, teacher: Pretrained | None) -> None:
        self.settings, self.head = BoundarySettings(), None
        if teacher is not None and _CENTER in teacher.tensors:
            config, width = teacher.config(), teacher.tensors["backbone.cls_token"].shape[2]
            self.settings, self.temperature = BoundarySettings(**config.boundary), config.teacher.teacher_temp
            self.head = BoundaryHead(width, self.settings.tile(config.student.patch_size), self.settings)
            teacher.load_into(self.head, "boundary_head")
            self.center = teacher.tensors[_CENTER]

    def segments(self, images: Tensor, tokens: Tensor | None) -> Segments:
        """Of RGB (B, 3, H, W) in [0, 1], and of its patch `tokens` (B, h, w, D) if there is a head."""
        if self.head is None or tokens is None:
            shape = len(images), *(side // self.settings.stride for side in images.shape[2:]), 4
            field = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(images.device)
        else:
            field = self.head.to(tokens.device).field(
                tokens, self.center.to(tokens.device), self.temperature
            )[0]
        return find_segments(field, images, self.settings)

    def boundary_tokens(self, images: Tensor, tokens: Tensor) -> Tensor:
        """Boolean (B, h, w): the `tokens` that a validated segment crosses."""
        tile = self.settings.tile(images.shape[2] // tokens.shape[1])
        size = tokens.shape[1] * tile, tokens.shape[2] * tile
        return render_segments(self.segments(images, tokens), size, tile, self.settings)[2]


class LineFinder:
    """Squashes an image to `size` pixels and finds its segments as training would.

    `weights` is a teacher that was trained with this plugin: an export, a checkpoint or a run's folder.
    Without it the field is untrained, as in the paper's appendix 8. `changes` replace boundary settings.
    """

    def __init__(self, size: int = 256, weights: Path | None = None, **changes: Any) -> None:
        self.size, self.device = size, default_device()
        teacher = read_pretrained(str(weights)) if weights else None
        self.fields = Fields(teacher)
        if teacher and self.fields.head is None:
            raise InputError(
                f"{weights} has no boundary head: it was trained without plugins: [dinov2_boundary]"
            )
        self.settings = self.fields.settings = replace(self.fields.settings, **changes)
        if self.settings.evidence == "field" and teacher is None:
            raise InputError("an untrained field is no evidence: give weights, or validate from the image")
        self.backbone = teacher.backbone().to(self.device) if teacher else None
        self.patch = self.backbone.patch_size if self.backbone else 16
        if size % self.patch:
            raise InputError(f"the size {size} is no multiple of the patch size {self.patch}")

    @torch.no_grad()
    def __call__(self, image: Image.Image) -> Segments:
        """The segments of a batch of one, in the pixels of the squashed image."""
        pixels = to_tensor(image.resize((self.size, self.size), Image.Resampling.BICUBIC))[None].to(
            self.device
        )
        tokens = (
            self.backbone(pixels)[1].unflatten(1, (self.size // self.patch, -1)) if self.backbone else None
        )
        return self.fields.segments(pixels, tokens)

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
