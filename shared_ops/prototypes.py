"""Cross-entropy between a student's and a teacher's scores against many prototypes, a few rows at a time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_positive, check_shapes, precise

Rows = Callable[[Tensor, Tensor, Tensor, Tensor, float, float], Tensor]
_CACHED = 1 << 18  # logits that stay in a CPU's cache together
_FLOOR = -60.0  # nats below a row's peak: what lies lower counts for nothing, and is slow as a subnormal


def rows_at_once(prototypes: Tensor) -> int:
    """How many rows of logits against `prototypes` (K, d) keep a matrix product efficient and small."""
    return max(1, (1 << (27 if prototypes.is_cuda else 24)) // len(prototypes))


def prototype_cross_entropy(
    features: Tensor,
    prototypes: Tensor,
    teacher_features: Tensor,
    teacher_prototypes: Tensor,
    center: Tensor,
    weights: Tensor,
    *,
    temperature: float = 0.1,
    teacher_temperature: float = 0.07,
) -> Tensor:
    """iBOT's last projections and soft cross-entropy, without the (N, K) logits of either network.

    The student predicts softmax(features · prototypesᵀ / temperature), and its labels are
    softmax((teacher_features · teacher_prototypesᵀ − center) / teacher_temperature). Each product runs in
    the type of its features, whatever autocast says.

    Args:
        features: (N, d). They and `prototypes` (K, d) alone get gradients.
        teacher_features: (N, e), with `teacher_prototypes` (K, e).
        center: (K,).
        weights: (N,).

    Returns:
        A float32 scalar: the weighted sum of the rows' cross-entropies.
    """
    tensors = {
        "features": (features, "N d"),
        "prototypes": (prototypes, "K d"),
        "teacher_features": (teacher_features, "N e"),
        "teacher_prototypes": (teacher_prototypes, "K e"),
        "center": (center, "K"),
        "weights": (weights, "N"),
    }
    sizes = check_shapes(**tensors)
    check_floating(**{name: tensor for name, (tensor, _) in tensors.items()})
    check_positive(
        temperature=temperature, teacher_temperature=teacher_temperature, the_number_of_prototypes=sizes["K"]
    )
    rows: Rows = reference
    if backend_for(features) == "triton":
        from shared_ops.kernels.prototypes import op as rows
    teacher = teacher_features, teacher_prototypes.to(teacher_features.dtype), center, weights
    with torch.autocast(features.device.type, enabled=False):
        return _Chunked.apply(
            features,
            prototypes,
            *(tensor.detach() for tensor in teacher),
            temperature,
            teacher_temperature,
            rows,
        )


class _Chunked(torch.autograd.Function):
    """The forward pass finds the gradients while a chunk's logits exist, so nothing is computed twice."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, prototypes: Tensor, teacher_features: Tensor, teacher_prototypes: Tensor,
        center: Tensor, weights: Tensor, temperature: float, teacher_temperature: float, rows: Rows,
    ) -> Tensor:  # fmt: skip
        step, cast = rows_at_once(prototypes), prototypes.to(features.dtype)
        by_features = features.new_empty(features.shape)
        by_prototypes = precise(prototypes.new_zeros(prototypes.shape))
        total = by_prototypes.new_zeros(())
        student, teacher = (
            some.new_empty(min(step, len(some)), len(prototypes)) for some in (features, teacher_features)
        )
        for first in range(0, len(features), step):
            part, count = slice(first, first + step), min(step, len(features) - first)
            logits = student[:count].addmm_(features[part], cast.T, beta=0)
            labels = teacher[:count].addmm_(teacher_features[part], teacher_prototypes.T, beta=0)
            total = (
                total + rows(logits, labels, center, weights[part], temperature, teacher_temperature).sum()
            )
            by_features[part] = logits @ cast
            if logits.dtype == by_prototypes.dtype:
                by_prototypes.addmm_(logits.T, features[part])
            else:  # the sum over chunks needs more digits than one chunk does
                by_prototypes += logits.T @ features[part]
        ctx.save_for_backward(by_features, by_prototypes.to(prototypes.dtype))
        return total

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * upstream for gradient in ctx.saved_tensors), *[None] * 7


def reference(
    logits: Tensor,
    teacher: Tensor,
    center: Tensor,
    weights: Tensor,
    temperature: float,
    teacher_temperature: float,
) -> Tensor:
    """The weighted cross-entropy of each row. `logits` (n, K) are overwritten with its gradient."""
    step = len(logits) if logits.is_cuda else max(1, _CACHED // logits.shape[1])
    entropies = []
    for first in range(0, len(logits), step):
        some, weight = logits[first : first + step], weights[first : first + step]
        labels = (precise(teacher[first : first + step]) - center).div_(teacher_temperature)
        labels = labels.sub_(labels.amax(1, keepdim=True)).clamp_(min=_FLOOR).softmax(1)
        predicted = (precise(some) / temperature).log_softmax(1)
        entropies.append(-weight * (labels * predicted).sum(1))
        some.copy_(predicted.clamp_(min=_FLOOR).exp_().sub_(labels).mul_(weight[:, None] / temperature))
    return torch.cat(entropies)
