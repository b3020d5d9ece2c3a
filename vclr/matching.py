"""The dual-branch matcher: triplets of a target, a teacher query and a student query."""

from dataclasses import dataclass

import torch
from torch import Tensor

from shared_ops import linear_assignment, matching_cost
from shared_ops.boxes import box_overlap
from vclr.structures import Predictions, Targets, pick


@dataclass(frozen=True)
class Triplets:
    """The query that each target slot is matched to, or −1, on L student layers and S teacher layers.

    Attributes:
        student: (L, B, T).
        teacher: (S, B, T). These layers face the student's last S.
        paired: (S, B, T) boolean: both queries exist and pass the pair filter.
    """

    student: Tensor
    teacher: Tensor
    paired: Tensor


@dataclass(frozen=True, kw_only=True)
class DualBranchMatcher:
    """Match every layer of both branches to the targets, each on its own, by score and box.

    `pair_iou` is the pair filter: the box IoU with its target that both queries of a pair must reach.
    Zero keeps every pair.
    """

    score_weight: float = 2.0
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    alpha: float = 0.25
    gamma: float = 2.0
    pair_iou: float = 0.5

    @torch.no_grad()
    def __call__(
        self, student: Predictions, targets: Targets, teacher: Predictions | None = None
    ) -> Triplets:
        teacher = teacher or student[:0]
        layers, facing = len(student.logits), len(teacher.logits)
        if facing > layers or teacher.logits.shape[1:] != student.logits.shape[1:]:
            raise ValueError(
                f"the teacher's logits {tuple(teacher.logits.shape)} must have the images and queries of the "
                f"student's {tuple(student.logits.shape)}, and no more layers"
            )
        boxes = torch.cat([student.boxes, teacher.boxes])
        cost = matching_cost(
            torch.cat([student.logits, teacher.logits]),
            boxes,
            targets.boxes,
            targets.counts,
            score_weight=self.score_weight,
            l1_weight=self.l1_weight,
            giou_weight=self.giou_weight,
            alpha=self.alpha,
            gamma=self.gamma,
        )
        index = linear_assignment(cost.flatten(0, 1), targets.counts.repeat(len(cost))).view(cost.shape[:3])
        both = slice(layers - facing, None)
        iou, _ = box_overlap(pick(boxes[both], index[both]).float(), targets.boxes)
        good = (index[both] >= 0) & (iou >= self.pair_iou)
        return Triplets(index[:layers], index[layers:], good[:facing] & good[facing:])
