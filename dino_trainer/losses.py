"""The teacher's distributions, and the DINO, iBOT and KoLeo losses."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dino_trainer.heads import Scores
from shapefirst.runtime import mean_over_ranks
from shared_ops import prototype_cross_entropy
from shared_ops.prototypes import rows_at_once

STUDENT_TEMPERATURE = 0.1


class Center(nn.Module):
    """A moving average of the teacher's logits over all ranks."""

    value: Tensor

    def __init__(self, *shape: int, momentum: float = 0.9) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("value", torch.zeros(shape))

    @torch.no_grad()
    def update(self, total: Tensor, count: int) -> None:
        """Take in the float32 sum of this rank's `count` logit vectors. Every rank must call it."""
        pooled = mean_over_ranks(F.pad(total.flatten(), (0, 1), value=count))
        mean = (pooled[:-1] / pooled[-1]).view_as(self.value)
        self.value.copy_(torch.where(pooled[-1] > 0, self.value.lerp(mean, 1 - self.momentum), self.value))


class Centering(Center):
    """What to subtract (K,) from the teacher's scores before sharpening: their moving average so far."""

    def forward(self, scores: Scores, temperature: float) -> Tensor:
        center = self.value.clone()
        with torch.autocast(center.device.type, enabled=False):
            self.update(scores.prototypes.float() @ scores.features.float().sum(0), len(scores.features))
        return center


class SinkhornKnopp(nn.Module):
    """What to subtract (K,) from the teacher's scores, so that this batch uses the prototypes equally.

    Sinkhorn's scaling of each prototype is such a shift, so the logits are needed only a chunk at a time.
    """

    def forward(self, scores: Scores, temperature: float) -> Tensor:
        features, prototypes = scores
        chunks = features.split(rows_at_once(prototypes)) if len(features) else ()

        def sharpened() -> Iterator[Tensor]:
            return (Scores(chunk, prototypes).logits().float().div_(temperature) for chunk in chunks)

        shift = prototypes.new_full((len(prototypes),), -math.inf, dtype=torch.float32)
        for logits in sharpened():
            shift = shift.logaddexp(logits.logsumexp(0))
        # The ranks add their sums relative to a level that keeps the exponential in range.
        level = mean_over_ranks(shift.amax().nan_to_num(neginf=0))
        tiny = torch.finfo(shift.dtype).tiny
        shift = mean_over_ranks((shift - level).exp()).clamp(min=tiny).log()
        for _ in range(2):
            use = sum(
                (logits.sub_(shift).softmax(1).sum(0) for logits in sharpened()), torch.zeros_like(shift)
            )
            shift += mean_over_ranks(use).clamp(min=tiny).log()
        return temperature * shift


def teacher_labels(scores: Scores, center: Tensor, temperature: float) -> Tensor:
    """The teacher's distributions (N, K), centred and sharpened."""
    return (scores.logits() - center).div_(temperature).softmax(-1)


def _cross_entropy(logits: Tensor, probabilities: Tensor) -> Tensor:
    return -(probabilities * (logits.float() / STUDENT_TEMPERATURE).log_softmax(-1)).sum(-1)


def dino_losses(logits: Tensor, teacher: Tensor) -> tuple[Tensor, Tensor]:
    """The global and the local crops' parts of the mean cross-entropy over all pairs of different crops.

    `logits` (V, B, K) are the student's on V crops, the two global ones first. `teacher` (2, B, K) holds
    the teacher's distributions on those two.
    """
    pairs = 2 * (len(logits) - 1) * logits.shape[1]
    return _cross_entropy(logits[:2], teacher.flip(0)).sum() / pairs, _cross_entropy(
        logits[2:], teacher.sum(0)
    ).sum() / pairs


def ibot_loss(student: Scores, teacher: Scores, center: Tensor, temperature: float, masks: Tensor) -> Tensor:
    """The cross-entropy of the masked tokens, averaged within each crop and then over all crops.

    The scores have one row for each token that the boolean `masks` (B, N) sets, in its order.
    """
    counts = masks.sum(1)
    weights = (1 / (len(masks) * counts)).repeat_interleave(counts, output_size=len(student.features))
    return prototype_cross_entropy(
        *student, *teacher, center, weights, temperature=STUDENT_TEMPERATURE, teacher_temperature=temperature
    )


def koleo_loss(tokens: Tensor) -> Tensor:
    """The mean −log distance of each ℓ₂-normalised token (B, D) to its nearest neighbour; 0 if B is 1."""
    if len(tokens) < 2:
        return tokens.new_zeros((), dtype=torch.float32)
    with torch.autocast(tokens.device.type, enabled=False):
        unit = F.normalize(tokens.float(), dim=1, eps=1e-8)
        nearest = (unit @ unit.T).detach().fill_diagonal_(-2).argmax(1)
        return -(F.pairwise_distance(unit, unit[nearest], eps=1e-8) + 1e-8).log().mean()
