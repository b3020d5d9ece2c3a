"""Where the mask losses look: mostly at the points that the prediction is least sure of."""

from dataclasses import dataclass

import torch
from torch import Tensor

from shared_ops.point_loss import sample_points


@dataclass(frozen=True, kw_only=True)
class PointSampler:
    """Draw `oversample` · `count` points, keep the `uncertain_share` · `count` nearest to logit 0, and
    fill up to `count` with fresh uniform ones."""

    count: int = 12544
    oversample: float = 3.0
    uncertain_share: float = 0.75

    def __post_init__(self) -> None:
        if self.count < 1 or self.oversample < 1 or not 0 <= self.uncertain_share <= 1:
            raise ValueError(f"{self} needs count ≥ 1, oversample ≥ 1 and uncertain_share in [0, 1]")

    @torch.no_grad()
    def __call__(self, logits: Tensor) -> Tensor:
        """Points (M, K, count, 2), as (x, y) in [0, 1], for mask logits (M, K, h, w)."""
        maps, device = logits.flatten(0, 1), logits.device
        drawn, kept = int(self.oversample * self.count), int(self.uncertain_share * self.count)
        points = torch.empty(len(maps), self.count, 2, device=device)
        points[:, kept:].uniform_()
        step = max(1, (1 << 25 if logits.is_cuda else 1 << 20) // drawn)
        for some, result in zip(maps.split(step), points.split(step), strict=True):
            candidates = torch.rand(len(some), drawn, 2, device=device)
            doubt = sample_points(some.float(), candidates).abs_()
            index = doubt.topk(kept, largest=False, sorted=False).indices
            result[:, :kept] = candidates.gather(1, index[..., None].expand(-1, -1, 2))
        return points.view(*logits.shape[:2], self.count, 2)
