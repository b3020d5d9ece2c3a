"""Read-out and soft cross-entropy of bin logits. Each reads the logits once and stores no distribution."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops import bins
from shared_ops.kernels.common import INF, PI, atan2, block, launch, load_float, sine_and_cosine

THETA = tl.constexpr(bins.THETA)
ELEMENTS, WARPS = 4096, 4


@triton.jit
def _tile(
    N: tl.tensor, K: tl.constexpr, POSITIONS: tl.constexpr, BINS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """This program's rows, one for each position and channel, and its bins."""
    row = tl.program_id(0).to(tl.int64) * (POSITIONS * 4) + tl.arange(0, POSITIONS * 4)
    k = tl.arange(0, BINS)[None, :]
    live = row // 4 < N
    return row, k, live, live[:, None] & (k < K)


@triton.jit
def _shifted(scores: tl.tensor, k: tl.tensor, K: tl.constexpr) -> tl.tensor:
    """`scores` less each row's largest, with −inf past the last bin."""
    scores = tl.where(k < K, scores, -INF)
    return scores - tl.max(scores, 1, keep_dims=True)


@triton.jit(do_not_specialize=["N"])
def read_kernel(
    logits: tl.tensor, center: tl.tensor, values: tl.tensor, N: tl.tensor, sharpness: tl.tensor,
    K: tl.constexpr, POSITIONS: tl.constexpr, BINS: tl.constexpr,
) -> None:  # fmt: skip
    row, k, live, inside = _tile(N, K, POSITIONS, BINS)
    centred = load_float(logits + row[:, None] * K + k, inside) - load_float(
        center + row[:, None] % 4 * K + k, k < K
    )
    weight = tl.exp(_shifted(centred * sharpness, k, K))
    centre, circular = (k + 0.5) / K, row % 4 == THETA
    sine, cosine = sine_and_cosine(centre)
    y = tl.sum(weight * tl.where(circular[:, None], sine, centre), 1)
    x = tl.sum(weight * tl.where(circular[:, None], cosine, 1.0), 1)
    turn = atan2(y, x) / (2 * PI)
    tl.store(values + row, tl.where(circular, turn - tl.floor(turn), y / tl.maximum(x, 1.0)), mask=live)


@triton.jit(do_not_specialize=["N"])
def entropy_kernel(
    logits: tl.tensor, values: tl.tensor, upstream: tl.tensor, result: tl.tensor, N: tl.tensor,
    sharpness: tl.tensor, label_sharpness: tl.tensor, GRADIENT: tl.constexpr, K: tl.constexpr,
    POSITIONS: tl.constexpr, BINS: tl.constexpr,
) -> None:  # fmt: skip
    row, k, live, inside = _tile(N, K, POSITIONS, BINS)
    distance = tl.abs(k + 0.5 - load_float(values + row, live)[:, None] * K)
    distance = tl.where(row[:, None] % 4 == THETA, tl.minimum(distance, K - distance), distance)
    label = tl.exp(_shifted(-distance * distance * label_sharpness, k, K))
    label *= 1 / tl.sum(label, 1, keep_dims=True)
    score = _shifted(load_float(logits + row[:, None] * K + k, inside) * sharpness, k, K)
    weight = tl.exp(score)
    total = tl.sum(weight, 1)
    if GRADIENT:
        scale = load_float(upstream + row // 4, live)[:, None] * sharpness
        tl.store(result + row[:, None] * K + k, scale * (weight * (1 / total)[:, None] - label), mask=inside)
    else:
        entropy = tl.log(total) - tl.sum(label * tl.where(k < K, score, 0.0), 1)
        position = tl.program_id(0).to(tl.int64) * POSITIONS + tl.arange(0, POSITIONS)
        tl.store(result + position, tl.sum(tl.reshape(entropy, [POSITIONS, 4]), 1), mask=position < N)


def _run(kernel: Any, tensors: tuple[Tensor | None, ...], shape: torch.Size, *settings: float) -> None:
    positions, _, count = shape
    run = max(ELEMENTS // (4 * block(count)), 1)
    grid = (triton.cdiv(positions, run),)
    launch(kernel, grid, *tensors, positions, *settings, count, run, block(count), num_warps=WARPS)


def _allocate_values(logits: Tensor, *_: object) -> Tensor:
    return logits.new_empty(logits.shape[:2], dtype=torch.float32)


def _allocate_entropy(logits: Tensor, *_: object) -> Tensor:
    return logits.new_empty(logits.shape[0], dtype=torch.float32)


@torch.library.custom_op("shapefirst::read_field", mutates_args=())
def read_op(logits: Tensor, center: Tensor, temperature: float) -> Tensor:
    values = _allocate_values(logits)
    _run(read_kernel, (logits, center, values), logits.shape, 1 / temperature)
    return values


@torch.library.custom_op("shapefirst::soft_bin_cross_entropy", mutates_args=())
def entropy_op(logits: Tensor, values: Tensor, temperature: float, label_temperature: float) -> Tensor:
    entropy = _allocate_entropy(logits)
    _run(
        entropy_kernel,
        (logits, values, None, entropy),
        logits.shape,
        1 / temperature,
        1 / label_temperature,
        False,
    )
    return entropy


@torch.library.custom_op("shapefirst::soft_bin_cross_entropy_backward", mutates_args=())
def backward_op(
    logits: Tensor, values: Tensor, upstream: Tensor, temperature: float, label_temperature: float
) -> Tensor:
    gradient = logits.new_empty(logits.shape)
    tensors = (logits, values, upstream, gradient)
    _run(entropy_kernel, tensors, logits.shape, 1 / temperature, 1 / label_temperature, True)
    return gradient


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.temperatures = inputs[2:]


read_op.register_fake(_allocate_values)
entropy_op.register_fake(_allocate_entropy)
backward_op.register_fake(lambda logits, *_: logits.new_empty(logits.shape))
entropy_op.register_autograd(
    lambda ctx, upstream: (backward_op(*ctx.saved_tensors, upstream, *ctx.temperatures), None, None, None),
    setup_context=_keep,
)
