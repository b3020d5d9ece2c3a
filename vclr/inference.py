"""From one image's raw predictions to scored instances."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert, clip_boxes_to_image, nms

_CHUNK = 1 << 24  # enlarged logits held at once


class Instances(NamedTuple):
    """Boxes (N, 4) as pixel (x₁, y₁, x₂, y₂), falling scores (N,) and boolean masks (N, H, W)."""

    boxes: Tensor
    scores: Tensor
    masks: Tensor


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
        corners = clip_boxes_to_image(corners, size)
        solid = (corners[:, 2:] > corners[:, :2]).all(1).nonzero()[:, 0]
        keep = solid[nms(corners[solid], scores[solid], self.nms_iou)]

        padded = (round(height / covered[0]), round(width / covered[1]))
        binary = torch.empty(len(keep), height, width, dtype=torch.bool, device=masks.device)
        step = max(1, _CHUNK // (padded[0] * padded[1]))
        for start in range(0, len(keep), step):
            enlarged = F.interpolate(
                masks[best[keep[start : start + step]], None].float(), padded, mode="bilinear"
            )
            torch.gt(enlarged[:, 0, :height, :width], 0, out=binary[start : start + step])
        return Instances(corners[keep], scores[keep], binary)
