"""The teacher's distributions, and the DINO, iBOT and KoLeo losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shapefirst.runtime import mean_over_ranks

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
    """The teacher's distributions (N, K) from its logits (N, K), by centering and sharpening."""

    def forward(self, logits: Tensor, temperature: float) -> Tensor:
        probabilities = (logits - self.value).div_(temperature).softmax(-1)
        self.update(logits.sum(0, dtype=torch.float32), len(logits))
        return probabilities


class SinkhornKnopp(nn.Module):
    """The teacher's distributions (N, K) from its logits (N, K), with equal use of the prototypes."""

    def forward(self, logits: Tensor, temperature: float) -> Tensor:
        scores = logits.float() / temperature
        # A shift of all scores cancels. This one keeps the exponential in range, and equal on all ranks.
        peak = mean_over_ranks(scores.amax() if scores.numel() else scores.new_zeros(()))
        plan = scores.sub_(peak).exp_()
        tiny = torch.finfo(plan.dtype).tiny
        for _ in range(3):
            plan /= mean_over_ranks(plan.sum(0)).clamp(min=tiny)
            plan /= plan.sum(1, keepdim=True).clamp(min=tiny)
        return plan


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


def ibot_loss(logits: Tensor, teacher: Tensor, crop: Tensor, masks: Tensor) -> Tensor:
    """The cross-entropy (M, K) of the M masked tokens, averaged within each crop and then over all crops.

    `crop` (M,) gives each token's row in the boolean `masks` (B, N).
    """
    return (_cross_entropy(logits, teacher) / masks.sum(1)[crop]).sum() / len(masks)


def koleo_loss(tokens: Tensor) -> Tensor:
    """The mean −log distance of each ℓ₂-normalised token (B, D) to its nearest neighbour; 0 if B is 1."""
    if len(tokens) < 2:
        return tokens.new_zeros((), dtype=torch.float32)
    with torch.autocast(tokens.device.type, enabled=False):
        unit = F.normalize(tokens.float(), dim=1, eps=1e-8)
        nearest = (unit @ unit.T).detach().fill_diagonal_(-2).argmax(1)
        return -(F.pairwise_distance(unit, unit[nearest], eps=1e-8) + 1e-8).log().mean()
