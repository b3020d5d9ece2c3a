"""Each op's calls at named sizes, for the tests, the GPU check and the benchmarks alike."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

import shared_ops
from benchmarks import inputs
from shared_ops.tensors import filled


@dataclass(frozen=True)
class Case:
    """`op(*tensors, **options)`. Gradients go to the `trained` tensors, and the `halved` may be 16-bit."""

    op: Callable[..., Any]
    tensors: tuple[Tensor, ...]
    options: dict[str, Any] = field(default_factory=dict)
    trained: tuple[int, ...] = ()
    halved: tuple[int, ...] = ()

    def map(self, change: Callable[[Tensor], Tensor]) -> "Case":
        """The same call on changed tensors."""
        return replace(self, tensors=tuple(map(change, self.tensors)))

    def in_half(self, dtype: torch.dtype = torch.bfloat16) -> "Case":
        """The same call with what autocast would have made half precision."""
        tensors = (
            item.to(dtype) if index in self.halved else item for index, item in enumerate(self.tensors)
        )
        return replace(self, tensors=tuple(tensors))


def _matching_cost(layers: int, batch: int, queries: int, targets: int) -> Case:
    predictions = 3 * torch.randn(layers, batch, queries), inputs.boxes(layers, batch, queries)
    tensors = (*predictions, inputs.boxes(batch, targets), inputs.counts(batch, targets))
    return Case(shared_ops.matching_cost, tensors, halved=(0,))


def _linear_assignment(layers: int, batch: int, queries: int, targets: int) -> Case:
    tensors = _matching_cost(layers, batch, queries, targets).tensors
    with shared_ops.use_backend("reference"):
        cost = shared_ops.matching_cost(*tensors).flatten(0, 1)
    return Case(shared_ops.linear_assignment, (cost, tensors[3].repeat(layers)))


def _point_mask_loss(masks: int, copies: int, height: int, width: int, points: int) -> Case:
    logits = 3 * torch.randn(masks, copies, -(-height // 8), -(-width // 8))
    tensors = logits, inputs.blobs(masks, height, width), torch.rand(masks, copies, points, 2)
    return Case(shared_ops.point_mask_loss, tensors, trained=(0,), halved=(0,))


def _deformable_attention(*sizes: Any) -> Case:
    return Case(shared_ops.deformable_attention, inputs.attention(*sizes), trained=(0, 2, 3), halved=(0,))


def _level_lines(batch: int, height: int, width: int) -> Case:
    return Case(shared_ops.level_lines, (inputs.drawings(batch, height, width),))


def _read_field(positions: int, bins: int) -> Case:
    tensors = 0.2 * torch.randn(positions, 4, bins), 0.05 * torch.randn(4, bins)
    return Case(shared_ops.read_field, tensors, {"temperature": 0.05}, halved=(0,))


def _soft_bin_cross_entropy(positions: int, bins: int) -> Case:
    tensors = 0.3 * torch.randn(positions, 4, bins), torch.rand(positions, 4)
    return Case(shared_ops.soft_bin_cross_entropy, tensors, {"temperature": 0.1}, trained=(0,), halved=(0,))


def _prototype_cross_entropy(tokens: int, prototypes: int, dim: int) -> Case:
    # Vectors of about unit length whose products bf16 holds exactly, so that every type has the same logits.
    scale = 0.5 ** (dim.bit_length() // 2)
    units = [scale * torch.randn(count, dim).sign() for count in (tokens, prototypes) * 2]
    tensors = *units, 0.05 * torch.randn(prototypes), torch.rand(tokens)
    return Case(shared_ops.prototype_cross_entropy, tensors, trained=(0, 1), halved=(0, 1, 2, 3))


def _snap_chords(batch: int, height: int, width: int, corners: int) -> Case:
    points = torch.rand(batch, corners, 2) * torch.tensor([width, height]) - 0.5
    counts = inputs.counts(batch, corners) if batch < 4 else torch.full((batch,), corners)
    return Case(shared_ops.snap_chords, (torch.rand(batch, height, width, 4), points, counts))


def _vote_pairs(batch: int, chords: int, corners: int, capacity: int) -> Case:
    first = torch.randint(-1, corners, (batch, chords))
    ends = torch.stack([first, (first + (4 * torch.randn(batch, chords)).long()) % corners], -1)
    return Case(shared_ops.vote_pairs, (ends.int(),), {"num_corners": corners, "capacity": capacity})


def _acontrario_scores(batch: int, height: int, width: int, segments: int) -> Case:
    # Stripes under noise, so that some segments pass and most do not.
    angle = 3 * torch.rand(batch, 1, 1) + 0.15 * torch.randn(batch, height, width)
    directions = torch.stack([angle.cos(), angle.sin()], -1) * (torch.rand(batch, height, width, 1) > 0.1)
    tensors = directions, inputs.segments(batch, segments, height, width, 16), inputs.counts(batch, segments)
    return Case(shared_ops.acontrario_scores, tensors)


def _render_field(batch: int, rows: int, columns: int, tile: int, segments: int) -> Case:
    size, counts = (rows * tile, columns * tile), inputs.counts(batch, segments)
    lines = inputs.segments(batch, segments, *size, 16).masked_fill(~filled(counts, segments)[..., None], 3.0)
    return Case(shared_ops.render_field, (lines, counts), {"size": size, "tile": tile})


_LEVELS = [(100, 167), (50, 84), (25, 42), (13, 21)]  # of 800 × 1333 pixels

# "empty" has no work at all, and "bare" has images but nothing in them. "unit" has sizes of 1, for which
# Triton compiles kernels of their own, and "odd" fills no block evenly.
# "small" is a batch for a CPU, "paper" one for a GPU at the papers' sizes, and "uneven" a third to time.
_SIZES: dict[Callable[..., Case], dict[str, tuple[Any, ...]]] = {
    _matching_cost: dict(
        empty=(2, 0, 9, 3),
        bare=(2, 2, 9, 0),
        unit=(1, 1, 1, 1),
        odd=(2, 3, 301, 11),
        small=(8, 2, 1500, 20),
        paper=(8, 2, 1500, 20),
    ),
    _linear_assignment: dict(
        empty=(2, 0, 9, 3),
        bare=(2, 2, 9, 0),
        unit=(1, 1, 1, 1),
        odd=(2, 3, 13, 17),
        small=(8, 2, 1500, 20),
        paper=(8, 2, 1500, 20),
    ),
    _point_mask_loss: dict(
        empty=(0, 2, 20, 30, 9),
        unit=(1, 1, 1, 1, 1),
        odd=(3, 2, 37, 53, 601),
        small=(30, 7, 480, 640, 12544),
        paper=(40, 7, 800, 1333, 12544),
    ),
    _deformable_attention: dict(
        empty=(2, [(3, 4)], 0, 2, 4, 2),
        unit=(1, [(1, 1)], 1, 1, 1, 1),
        odd=(2, [(5, 7), (3, 4), (1, 2)], 37, 3, 20, 3),
        small=(2, [(60, 80), (30, 40), (15, 20), (8, 10)], None, 8, 32, 4),
        uneven=(3, [(37, 61), (19, 31), (10, 16)], 907, 8, 32, 4),
        paper=(2, _LEVELS, None, 8, 32, 4),
    ),
    _level_lines: dict(
        empty=(0, 8, 8), unit=(1, 1, 1), odd=(2, 37, 53), small=(8, 256, 256), paper=(128, 256, 256)
    ),
    _read_field: dict(
        empty=(0, 32), unit=(1, 1), odd=(75, 21), small=(8 * 128 * 128, 32), paper=(128 * 128 * 128, 32)
    ),
    _soft_bin_cross_entropy: dict(
        empty=(0, 32), unit=(1, 1), odd=(75, 21), small=(40960, 32), uneven=(7001, 24), paper=(327680, 32)
    ),
    _prototype_cross_entropy: dict(
        empty=(0, 5, 3), unit=(1, 1, 1), odd=(7, 9001, 37), small=(512, 65536, 256), paper=(8192, 65536, 256)
    ),
    _snap_chords: dict(
        empty=(0, 4, 4, 5),
        bare=(2, 4, 4, 0),
        unit=(1, 1, 1, 1),
        odd=(3, 19, 29, 13),
        small=(8, 128, 128, 512),
        paper=(128, 128, 128, 512),
    ),
    _vote_pairs: dict(
        empty=(0, 9, 5, 4),
        bare=(2, 0, 5, 4),
        unit=(1, 1, 1, 1),
        odd=(2, 1101, 37, 101),
        small=(8, 16384, 512, 4096),
        paper=(128, 16384, 512, 4096),
    ),
    _acontrario_scores: dict(
        empty=(0, 9, 9, 3),
        bare=(2, 9, 9, 0),
        unit=(1, 1, 1, 1),
        odd=(3, 29, 37, 45),
        small=(8, 256, 256, 4096),
        paper=(128, 256, 256, 4096),
    ),
    _render_field: dict(
        empty=(0, 2, 2, 4, 3),
        bare=(2, 2, 2, 4, 0),
        unit=(1, 1, 1, 1, 1),
        odd=(3, 3, 7, 7, 9),
        small=(8, 16, 16, 8, 80),
        paper=(128, 16, 16, 8, 80),
    ),
}
_BUILDERS = {build.__name__.removeprefix("_"): build for build in _SIZES}
OPS = tuple(_BUILDERS)


def edge_cases() -> list[tuple[str, str]]:
    """The (op, size) pairs that are quick enough for Triton's interpreter."""
    return [
        (op, size) for op in OPS for size in ("empty", "bare", "unit", "odd") if size in _SIZES[_BUILDERS[op]]
    ]


def timed_sizes(op: str, device: str) -> list[str]:
    """A CPU also takes the papers' size of the ops that have an uneven one."""
    if device == "cuda":
        return ["paper"]
    return ["small", "uneven", "paper"] if "uneven" in _SIZES[_BUILDERS[op]] else ["small"]


def make_case(op: str, size: str, device: str = "cpu") -> Case:
    """The same tensors on every call."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        case = _BUILDERS[op](*_SIZES[_BUILDERS[op]][size])
    return case.map(lambda tensor: tensor.to(device))
