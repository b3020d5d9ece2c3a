"""A program takes one row of both networks' logits: one pass for the loss, and one to write its gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops.kernels.common import INF, block, launch, load_float

ELEMENTS, WARPS = 8192, 16


@triton.jit
def _scores(
    logits: tl.tensor, teacher: tl.tensor, center: tl.tensor, k: tl.tensor, sharpness: tl.tensor,
    teacher_sharpness: tl.tensor, K: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Both networks' scores for the prototypes `k`, with −inf past the last."""
    labels = (load_float(teacher + k, k < K) - load_float(center + k, k < K)) * teacher_sharpness
    return tl.where(k < K, load_float(logits + k, k < K) * sharpness, -INF), tl.where(k < K, labels, -INF)


@triton.jit
def prototype_kernel(
    logits: tl.tensor, teacher: tl.tensor, center: tl.tensor, weights: tl.tensor, entropies: tl.tensor,
    sharpness: tl.tensor, teacher_sharpness: tl.tensor, K: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    logits += row * K
    teacher += row * K
    zero = tl.full([], 0.0, tl.float32)
    peak, teacher_peak, total, teacher_total, agreement = zero - INF, zero - INF, zero, zero, zero
    for first in range(0, K, BLOCK):
        k = first + tl.arange(0, BLOCK)
        score, label = _scores(logits, teacher, center, k, sharpness, teacher_sharpness, K)
        higher, teacher_higher = tl.maximum(peak, tl.max(score)), tl.maximum(teacher_peak, tl.max(label))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(score - higher))
        fading, mass = tl.exp(teacher_peak - teacher_higher), tl.exp(label - teacher_higher)
        teacher_total = teacher_total * fading + tl.sum(mass)
        agreement = agreement * fading + tl.sum(mass * tl.where(k < K, score, 0.0))
        peak, teacher_peak = higher, teacher_higher
    weight = tl.load(weights + row).to(tl.float32)
    normaliser, teacher_normaliser = peak + tl.log(total), teacher_peak + tl.log(teacher_total)
    tl.store(entropies + row, weight * (normaliser - agreement / teacher_total))
    for first in range(0, K, BLOCK):
        k = first + tl.arange(0, BLOCK)
        score, label = _scores(logits, teacher, center, k, sharpness, teacher_sharpness, K)
        difference = tl.exp(score - normaliser) - tl.exp(label - teacher_normaliser)
        tl.store(logits + k, weight * sharpness * difference, mask=k < K)


def _allocate(logits: Tensor, *_: object) -> Tensor:
    return logits.new_empty(len(logits), dtype=torch.float32)


@torch.library.custom_op("shapefirst::prototype_cross_entropy", mutates_args=("logits",))
def op(
    logits: Tensor,
    teacher: Tensor,
    center: Tensor,
    weights: Tensor,
    temperature: float,
    teacher_temperature: float,
) -> Tensor:
    entropies, count = _allocate(logits), logits.shape[1]
    tensors = logits, teacher, center, weights, entropies
    settings = 1 / temperature, 1 / teacher_temperature, count, min(block(count), ELEMENTS)
    launch(prototype_kernel, (len(logits),), *tensors, *settings, num_warps=WARPS)
    return entropies


op.register_fake(_allocate)
