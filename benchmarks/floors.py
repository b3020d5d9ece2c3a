"""The least work that each op has to do, and so the least time that it can take on a GPU."""

import statistics
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.cases import Case
from benchmarks.harness import time_in_turn


class Rates(NamedTuple):
    """A second's bytes, float32 operations, and operations of bf16 matrix products."""

    traffic: float
    scalar: float
    matrix: float


H100 = Rates(3.35e12, 67e12, 989e12)  # of NVIDIA's data sheet for the SXM card


class Work(NamedTuple):
    """In the units of `Rates`. Each input is read once in each pass, and each result written once."""

    traffic: float
    scalar: float
    matrix: float

    def milliseconds(self, rates: Rates) -> float:
        """The time of whichever unit is busiest."""
        return 1000 * max(amount / rate for amount, rate in zip(self, rates, strict=True))


# Rough counts from each op's tensors, for the forward pass. A multiply-add is two, and an exponential one.
_SCALAR: dict[str, Callable[..., float]] = {
    "matching_cost": lambda logits, _, targets, __: 45 * logits.numel() * targets.shape[1],
    "linear_assignment": lambda cost, _: 2 * cost.numel(),
    "point_mask_loss": lambda _, __, points: 60 * points[..., 0].numel(),
    "deformable_attention": lambda value, _, __, weights: (8 * value.shape[3] + 20) * weights.numel(),
    "level_lines": lambda grey: 14 * grey.numel(),
    "read_field": lambda logits, _: 9 * logits.numel(),
    "soft_bin_cross_entropy": lambda logits, _: 14 * logits.numel(),
    "prototype_cross_entropy": lambda features, prototypes, *_: 8 * len(features) * len(prototypes),
    "snap_chords": lambda field, _, counts: 14 * field[0, ..., 0].numel() * int(counts.sum()),
    "vote_pairs": lambda ends: 5 * ends.numel(),
    "acontrario_scores": lambda _, __, counts: 20 * 3 * 16 * int(counts.sum()),  # rectangles of 3×16 pixels
    "render_field": lambda _, counts: 14 * 128 * 128 * int(counts.sum()),
}


def work_of(case: Case, results: Sequence[Tensor]) -> Work:
    """For a case at the papers' size, whose `results` are those of `runner`."""
    name, read = case.op.__name__, sum(tensor.nbytes for tensor in case.tensors)
    traffic = read * (2 if case.trained else 1) + sum(tensor.nbytes for tensor in results)
    matrix = 8 * case.tensors[0].numel() * len(case.tensors[1]) if name == "prototype_cross_entropy" else 0
    return Work(traffic, _SCALAR[name](*case.tensors) * (3 if case.trained else 1), matrix)


@cache
def measured_rates() -> Rates:
    """This GPU's, from a large copy and from large products in float32 and in bf16."""
    block, square = torch.randn(1 << 28, device="cuda"), torch.randn(8192, 8192, device="cuda")
    half = square.bfloat16()
    calls = {"traffic": block.clone, "scalar": lambda: square @ square, "matrix": lambda: half @ half}
    amounts = 2 * block.nbytes, 2 * 8192**3, 2 * 8192**3
    times = time_in_turn(calls, "cuda").values()
    rates = Rates(*(1000 * amount / statistics.median(ms) for amount, ms in zip(amounts, times, strict=True)))
    print("ceilings:", ", ".join(f"{name} {rate / 1e12:.3g}e12/s" for name, rate in rates._asdict().items()))
    return rates
