"""From one image's raw predictions to scored instances."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, clip_boxes_to_image, nms

from vclr.data import rle

_CHUNK = 1 << 22  # enlarged logits held at once


@dataclass(frozen=True)
class Instances:
    """The objects in an image of `size` (H, W), best first. Masks are enlarged only when they are asked for.

    Attributes:
        boxes: (N, 4) as pixel (x₁, y₁, x₂, y₂).
        scores: (N,) in [0, 1].
        logits: (N, h, w) of the masks, which span `padded_size` (H, W) with the image at the top left.
    """

    boxes: Tensor
    scores: Tensor
    logits: Tensor
    size: tuple[int, int]
    padded_size: tuple[int, int]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: slice | Tensor) -> "Instances":
        """Some of the objects, by a slice, indices or a boolean mask."""
        return Instances(
            self.boxes[index], self.scores[index], self.logits[index], self.size, self.padded_size
        )

    @cached_property
    def masks(self) -> Tensor:
        """Boolean (N, H, W)."""
        masks, start = self.logits.new_empty(len(self), *self.size, dtype=torch.bool), 0
        for chunk in self._chunks(transposed=False):
            torch.gt(chunk, 0, out=masks[start : start + len(chunk)])
            start += len(chunk)
        return masks

    def rles(self) -> list[rle.Rle]:
        """The masks as COCO's RLEs, of which only a few are ever held at full size."""
        return [mask for chunk in self._chunks(transposed=True) for mask in rle.encode((chunk > 0).mT)]

    def _chunks(self, transposed: bool) -> Iterator[Tensor]:
        """The enlarged logits, a few at a time. Run lengths go down the columns, so they want (n, W, H)."""
        order = -1 if transposed else 1
        (rows, columns), logits = self.size[::order], self.logits.mT if transposed else self.logits
        step = max(1, _CHUNK // math.prod(self.padded_size))
        for start in range(0, len(self), step):
            some = logits[None, start : start + step].float().contiguous()
            yield F.interpolate(some, self.padded_size[::order], mode="bilinear")[0, :, :rows, :columns]


@dataclass(frozen=True, kw_only=True)
class PostProcessor:
    """Rescore by mask quality, keep the `max_per_img` best, then apply box NMS at `nms_iou`."""

    max_per_img: int = 300
    nms_iou: float = 0.7

    def __call__(
        self,
        logits: Tensor,
        boxes: Tensor,
        masks: Tensor,
        covered: tuple[float, float],
        size: tuple[int, int],
    ) -> Instances:
        """Instances in an image of `size` (H, W). Boxes without area are dropped, with their masks.

        Args:
            logits: (Q,) object logits.
            boxes: (Q, 4) as (cx, cy, w, h), in fractions of the image.
            masks: (Q, h, w) mask logits over the padded batch.
            covered: the fractions of the padded height and width that the image covers.
        """
        rows, columns = (
            max(1, round(side * part)) for side, part in zip(masks.shape[1:], covered, strict=True)
        )
        visible = masks[:, :rows, :columns].float()
        inside = visible > 0
        quality = visible.sigmoid().mul_(inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)
        scores, best = (logits.float().sigmoid() * quality).sqrt().topk(min(self.max_per_img, len(logits)))

        height, width = size
        corners = box_convert(boxes[best].float(), "cxcywh", "xyxy") * scores.new_tensor([width, height] * 2)
        keep = nms(corners, scores, self.nms_iou)
        corners = clip_boxes_to_image(corners, size)
        keep = keep[(corners[keep, 2:] > corners[keep, :2]).all(1)]
        padded = (round(height / covered[0]), round(width / covered[1]))
        return Instances(corners[keep], scores[keep], masks[best[keep]], (height, width), padded)
