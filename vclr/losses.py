"""v-CLR's objective: L_gt, L_obj and L_sim."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from shapefirst.runtime import mean_over_ranks
from shared_ops import point_mask_loss
from shared_ops.boxes import box_overlap, focal_terms
from shared_ops.tensors import filled
from vclr.matching import DualBranchMatcher, Triplets
from vclr.points import PointSampler
from vclr.structures import Denoising, Predictions, Targets, pick

MaskPredictor = Callable[[Tensor], Tensor]
"""From queries (L, B, N, D) of the last L layers to their mask logits (B, N, L, h, w)."""


def similarity_loss(student: Predictions, teacher: Predictions, triplets: Triplets) -> Tensor:
    """L_sim: the mean of 1 − cos over the paired queries, or zero if there are none."""
    facing = slice(len(student.logits) - len(teacher.logits), None)
    ours = pick(student.queries[facing], triplets.student[facing]).float()
    theirs = pick(teacher.queries.detach(), triplets.teacher).float()
    distance = 1 - F.cosine_similarity(ours, theirs, dim=-1)
    return torch.where(triplets.paired, distance, 0).sum() / triplets.paired.sum().clamp(min=1)


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """Match first, then compute masks and losses for the matched queries alone.

    Ground truth and proposals share one matching. Each target's five terms (score, L1, GIoU, mask
    cross-entropy and dice) count towards L_gt or L_obj, under `gt_weight` or `obj_weight`.
    """

    matcher: DualBranchMatcher = field(default_factory=DualBranchMatcher)
    points: PointSampler = field(default_factory=PointSampler)
    gt_weight: float = 1.0
    obj_weight: float = 1.0
    sim_weight: float = 1.0
    denoising_weight: float = 1.0
    score_weight: float = 1.0
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    mask_weight: float = 1.0
    dice_weight: float = 5.0
    alpha: float = 0.25
    gamma: float = 2.0

    def __call__(
        self,
        student: Predictions,
        targets: Targets,
        predict_masks: MaskPredictor,
        teacher: Predictions | None = None,
        denoising: Denoising | None = None,
    ) -> dict[str, Tensor]:
        """Weighted scalars: those named `loss_*` add up to the objective. Every rank must call this.

        `loss_gt`, `loss_obj` and `loss_bg` (the score of unmatched queries) are summed over the layers and
        divided by the ranks' mean number of targets; `loss_dn_*` are the same for the denoising queries.
        With a teacher there are also `loss_sim`, and `pairs_kept`, the share that passed the filter.
        """
        triplets = self.matcher(student, targets, teacher)
        scale = 1 / mean_over_ranks(targets.counts.sum().float()).clamp(min=1)
        sums = self._sums(student, triplets.student[..., None], targets, predict_masks)
        losses = {f"loss_{name}": value * scale for name, value in sums.items()}
        if denoising is not None:
            sums = self._sums(denoising.predictions, _positives(denoising, targets), targets, predict_masks)
            scale = scale * (self.denoising_weight / denoising.groups)
            losses.update({f"loss_dn_{name}": value * scale for name, value in sums.items()})
        if teacher is not None:
            losses["loss_sim"] = self.sim_weight * similarity_loss(student, teacher, triplets)
            losses["pairs_kept"] = triplets.paired.sum() / (triplets.teacher >= 0).sum().clamp(min=1)
        return losses

    def _sums(
        self, predictions: Predictions, index: Tensor, targets: Targets, predict_masks: MaskPredictor
    ) -> dict[str, Tensor]:
        """The summed losses, where `index` (L, B, T, G) names G queries for each layer and target."""
        matched = index >= 0
        as_object, as_background = focal_terms(predictions.logits.float()[..., None], self.alpha, self.gamma)
        boxes, truth = pick(predictions.boxes, index).float(), targets.boxes[:, :, None]
        each = (
            self.score_weight * pick(as_object, index)[..., 0]
            + self.l1_weight * (boxes - truth).abs().sum(-1)
            + self.giou_weight * (1 - box_overlap(boxes, truth)[1])
            + self._mask_terms(pick(predictions.queries, index), targets, predict_masks)
        )
        each = torch.where(matched, each, 0).sum((0, 3))
        background = as_background.sum() - torch.where(matched, pick(as_background, index)[..., 0], 0).sum()
        return {
            "gt": self.gt_weight * torch.where(targets.is_proposal, 0, each).sum(),
            "obj": self.obj_weight * torch.where(targets.is_proposal, each, 0).sum(),
            "bg": self.score_weight * background,
        }

    def _mask_terms(self, queries: Tensor, targets: Targets, predict_masks: MaskPredictor) -> Tensor:
        """The weighted mask losses (L, B, T, G) of the matched `queries` (L, B, T, G, D)."""
        layers, batch, slots, groups, _ = queries.shape
        logits = predict_masks(queries.flatten(2, 3))
        logits = logits.reshape(batch * slots, groups * layers, *logits.shape[3:])
        if len(targets.slots) < len(logits):
            logits = logits.index_select(0, targets.slots)
        entropy, dice = point_mask_loss(logits, targets.masks, self.points(logits))
        terms = self.mask_weight * entropy + self.dice_weight * dice
        padded = terms.new_zeros(batch * slots, groups * layers).index_copy(0, targets.slots, terms)
        return padded.view(batch, slots, groups, layers).movedim(3, 0)


def _positives(denoising: Denoising, targets: Targets) -> Tensor:
    """Each target's positive denoising queries, as (L, B, T, G), with −1 in the padded slots."""
    layers, _, queries = denoising.predictions.logits.shape
    slots = targets.boxes.shape[1]
    if queries != 2 * denoising.groups * slots:
        raise ValueError(
            f"{denoising.groups} groups for {slots} target slots cannot be {queries} denoising queries"
        )
    index = torch.arange(queries, device=targets.boxes.device).view(denoising.groups, 2, slots)[:, 0].T
    return torch.where(filled(targets.counts, slots)[..., None], index, -1).expand(layers, -1, -1, -1)
