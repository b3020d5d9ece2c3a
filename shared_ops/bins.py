"""The categorical form of a boundary field.

A field has four channels in [0, 1]: d, θ, φ₁ and φ₂. Each is cut into K equal bins, whose centres lie at
(k + ½) / K. The θ channel wraps around.
"""

import math
from typing import Any

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_positive, check_shapes, precise

THETA = 1  # the circular channel
_CHUNK = 1 << 18  # logits that stay in a CPU's cache together
_FLOOR = -40.0  # nats below a peak: what lies lower counts for nothing, and is slow as a subnormal number


def read_field(logits: Tensor, center: Tensor, *, temperature: float = 1.0) -> Tensor:
    """The expected value of each channel under softmax((logits − center) / temperature).

    Args:
        logits: (N, 4, K) for N positions.
        center: (4, K).

    Returns:
        (N, 4) in [0, 1] and float32, with the circular mean for θ. It carries no gradient.
    """
    sizes = check_shapes(logits=(logits, "N 4 K"), center=(center, "4 K"))
    check_floating(logits=logits, center=center)
    check_positive(temperature=temperature, the_number_of_bins=sizes["K"])
    if backend_for(logits) == "triton":
        from shared_ops.kernels.bins import read_op

        return read_op(logits.detach(), center.detach(), temperature)
    return read_reference(logits.detach(), center.detach(), temperature)


def soft_bin_cross_entropy(
    logits: Tensor, values: Tensor, *, temperature: float = 1.0, label_temperature: float = 2.0
) -> Tensor:
    """Cross-entropy of softmax(logits / temperature) against soft labels around `values`.

    Args:
        logits: (N, 4, K). Only they get a gradient.
        values: (N, 4) in [0, 1].
        label_temperature: in squared bins. A bin δ bins from the value (an arc, for θ) has a label in
            proportion to exp(−δ² / label_temperature).

    Returns:
        (N,) in float32, summed over the four channels.
    """
    sizes = check_shapes(logits=(logits, "N 4 K"), values=(values, "N 4"))
    check_floating(logits=logits, values=values)
    check_positive(
        temperature=temperature, label_temperature=label_temperature, the_number_of_bins=sizes["K"]
    )
    if backend_for(logits) == "triton":
        from shared_ops.kernels.bins import entropy_op

        return entropy_op(logits, values.detach(), temperature, label_temperature)
    return _Entropy.apply(logits, values.detach(), temperature, label_temperature)


def _chunks(logits: Tensor, *others: Tensor) -> list[tuple[Tensor, ...]]:
    rows = max(1, len(logits) if logits.is_cuda else _CHUNK // (4 * logits.shape[2]))
    return list(zip(*(tensor.split(rows) for tensor in (logits, *others)), strict=True))


def read_reference(logits: Tensor, center: Tensor, temperature: float) -> Tensor:
    bins = logits.shape[2]
    centres = (torch.arange(bins, device=logits.device, dtype=precise(center).dtype) + 0.5) / bins
    sines, cosines = (2 * math.pi * centres).sin(), (2 * math.pi * centres).cos()
    parts = []
    for (chunk,) in _chunks(logits):
        probability = (precise(chunk) - center).div_(temperature).softmax(-1)
        values = (probability * centres).sum(-1)
        around = probability[:, THETA]
        angle = torch.atan2((around * sines).sum(-1), (around * cosines).sum(-1))
        values[:, THETA] = (angle / (2 * math.pi)) % 1
        parts.append(values)
    return torch.cat(parts)


def _exponentials(scores: Tensor) -> Tensor:
    """exp of `scores` that are at most zero, in place."""
    return scores.clamp_(min=_FLOOR).exp_()


class _Entropy(torch.autograd.Function):
    """The forward pass finds the gradient too, while a chunk's distributions are in the cache."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, values: Tensor, temperature: float, label_temperature: float
    ) -> Tensor:
        bins = logits.shape[2]
        places = values.to(precise(logits[:0]))[..., None] * bins - 0.5
        peaks = (places - places.round().clamp_(0, bins - 1)).square_().div_(label_temperature)
        centres, differences, parts = (
            torch.arange(bins, device=logits.device).to(places),
            places.new_empty(logits.shape),
            [],
        )
        for chunk, place, peak, difference in _chunks(logits, places, peaks, differences):
            distance = centres - place
            arc = distance[:, THETA].abs_()
            arc.clamp_(max=bins - arc)
            labels = _exponentials(torch.addcmul(peak, distance, distance, value=-1 / label_temperature))
            labels /= labels.sum(2, keepdim=True)
            scores = torch.sub(chunk, chunk.amax(2, keepdim=True).to(places), out=distance).div_(temperature)
            agreement = (labels * scores).sum((1, 2))
            mass = _exponentials(scores).sum(2, keepdim=True)
            parts.append(mass.log().sum((1, 2)) - agreement)
            torch.addcdiv(labels, scores, mass, value=-1, out=difference)
        ctx.save_for_backward(differences)
        ctx.temperature = temperature
        return torch.cat(parts)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * (upstream / -ctx.temperature)[:, None, None], None, None, None
