"""Votes by atomic counters. The chord that finds a counter at zero reports that pair's total."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops.kernels.common import launch

CHORDS = 1024


@triton.jit
def vote_kernel(
    ends: tl.tensor, table: tl.tensor, pairs: tl.tensor, tallies: tl.tensor, N: tl.tensor, C: tl.tensor,
    REPORT: tl.constexpr, CHORDS: tl.constexpr,
) -> None:  # fmt: skip
    image = tl.program_id(0).to(tl.int64)
    chord = tl.program_id(1) * CHORDS + tl.arange(0, CHORDS)
    live, place = chord < N, image * N + chord
    first = tl.load(ends + place * 2, mask=live, other=-1)
    second = tl.load(ends + place * 2 + 1, mask=live, other=-1)
    low, high = tl.minimum(first, second), tl.maximum(first, second)
    votes = (low >= 0) & (low < high) & (high < C)
    counter = table + image * (C * (C - 1) // 2) + high * (high - 1) // 2 + low
    if REPORT:
        leads = votes & (tl.load(tallies + place, mask=live, other=1) == 0)
        tl.store(tallies + place, tl.load(counter, mask=leads, other=0), mask=live)
        tl.store(pairs + place, tl.where(votes, low * C + high, 0), mask=live)
    else:
        tl.store(tallies + place, tl.atomic_add(counter, 1, votes, "relaxed"), mask=live)


def _allocate(ends: Tensor, num_corners: int) -> tuple[Tensor, Tensor]:
    pairs = ends.new_empty(ends.shape[:2], dtype=torch.int32)
    return pairs, torch.empty_like(pairs)


@torch.library.custom_op("shapefirst::tally_pairs", mutates_args=())
def op(ends: Tensor, num_corners: int) -> tuple[Tensor, Tensor]:
    pairs, tallies = _allocate(ends, num_corners)
    batch, chords = pairs.shape
    table = pairs.new_zeros(batch, num_corners * (num_corners - 1) // 2)
    grid = (batch, triton.cdiv(chords, CHORDS))
    for report in (False, True):
        launch(vote_kernel, grid, ends, table, pairs, tallies, chords, num_corners, report, CHORDS)
    return pairs, tallies


op.register_fake(_allocate)
