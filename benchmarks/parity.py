"""Whether two ways to compute a case agree, in values and in gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import shared_ops
from benchmarks.cases import Case

# Relative to the largest magnitude in the tensor, by the type that a result is stored in.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
# Some results jump with their input: an index, a threshold, or an angle where it wraps or is ill-defined.
# Rounding may move this share of them, which in a tensor of under 10,000 entries is none.
JUMPS = 1e-4
_CONTINUOUS = (
    shared_ops.matching_cost,
    shared_ops.point_mask_loss,
    shared_ops.deformable_attention,
    shared_ops.soft_bin_cross_entropy,
    shared_ops.prototype_cross_entropy,
)
_EXACT = (shared_ops.linear_assignment, shared_ops.vote_pairs)


def runner(case: Case, function: Callable[..., Any] | None = None) -> Callable[[], list[Tensor]]:
    """A call that gives the outputs of `function` (by default the op), then the gradients."""
    tensors = [
        tensor.detach().requires_grad_(index in case.trained) for index, tensor in enumerate(case.tensors)
    ]
    upstream: list[Tensor] = []

    def run() -> list[Tensor]:
        result = (function or case.op)(*tensors, **case.options)
        outputs = list(result) if isinstance(result, tuple) else [result]
        if not case.trained:
            return outputs
        if not upstream:  # small whole numbers, which every type holds exactly, laid out as the inputs are
            for output in outputs:
                mix = (
                    (torch.arange(output.numel(), device=output.device) % 7 - 3).view(output.shape).to(output)
                )
                upstream.append(mix if tensors[0].is_contiguous() else scattered(mix))
        return [*outputs, *torch.autograd.grad(outputs, [tensors[index] for index in case.trained], upstream)]

    return run


def evaluate(case: Case, function: Callable[..., Any] | None = None) -> list[Tensor]:
    """One call of `runner`."""
    return runner(case, function)()


def scattered(tensor: Tensor) -> Tensor:
    """The same values, in memory that is not contiguous."""
    return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]


def assert_agree(case: Case, results: list[Tensor], expected: list[Tensor]) -> None:
    """Raise an AssertionError that says which result differs, and by how much."""
    for index, (result, truth) in enumerate(zip(results, expected, strict=True)):
        name = f"result {index} of {case.op.__name__}"
        if result.shape != truth.shape:
            raise AssertionError(f"{name} has shape {tuple(result.shape)}, not {tuple(truth.shape)}")
        wrong = result != truth
        if result.is_floating_point() and result.numel():
            tolerance = max(TOLERANCE.get(tensor.dtype, 0) for tensor in (result, truth))
            error = (result.double() - truth.double()).abs()
            wrong &= ~(error <= tolerance * truth.nan_to_num(0, 0, 0).abs().max())
        allowed = 0 if case.op in (*_CONTINUOUS, *_EXACT) else int(JUMPS * result.numel())
        if wrong.sum() > allowed:
            first = f"{result[wrong][0].item()} in place of {truth[wrong][0].item()}"
            raise AssertionError(f"{name} differs in {wrong.sum()} of {wrong.numel()} entries, first {first}")


def check_kernel(case: Case) -> None:
    """Compare the kernel with the reference, which runs in float64."""
    with shared_ops.use_backend("triton"):
        results = evaluate(case)
    with shared_ops.use_backend("reference"):
        expected = evaluate(
            case.map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)
        )
    assert_agree(case, results, expected)
