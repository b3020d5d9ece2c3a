"""The names under which configs reach `vclr`'s host-free parts."""

from collections.abc import Mapping
from typing import Any

from mmdet.registry import MODELS, TASK_UTILS

from vclr.losses import Criterion
from vclr.mask_head import LeanMaskHead, WideMaskHead
from vclr.matching import DualBranchMatcher
from vclr.points import PointSampler

MODELS.register_module(module=WideMaskHead)
MODELS.register_module(module=LeanMaskHead)
TASK_UTILS.register_module(module=DualBranchMatcher)


@MODELS.register_module(name="VCLRCriterion")
def build_criterion(
    matcher: Mapping[str, Any] | None = None, points: Mapping[str, Any] | None = None, **weights: float
) -> Criterion:
    """`vclr.losses.Criterion`, with its matcher and its point sampler given as config dicts."""
    return Criterion(
        matcher=TASK_UTILS.build({"type": "DualBranchMatcher", **(matcher or {})}),
        points=PointSampler(**(points or {})),
        **weights,
    )
