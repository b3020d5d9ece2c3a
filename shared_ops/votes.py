"""Votes of snapped chords for corner pairs."""

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_integer, check_positive, check_shapes, filled

MAX_CORNERS = 4096  # the kernel keeps a counter for each pair


def vote_pairs(
    ends: Tensor, num_corners: int, *, min_votes: int = 2, capacity: int = 4096
) -> tuple[Tensor, Tensor, Tensor]:
    """Count the chords that join each unordered pair of different corners.

    Args:
        ends: (B, N, 2) corner indices below `num_corners`, as `snap_chords` returns. Chords with any
            other index, such as −1, do not vote.
        min_votes: what a pair needs to be listed.
        capacity: how many pairs to list at most. The result has S = min(capacity, N) slots.

    Returns:
        pairs: (B, S, 2) int64, lower index first, ordered by falling votes and then by index.
        votes: (B, S) int64. Both are zero in the empty slots.
        found: (B,) how many pairs had enough votes. Where that is above S, the best S are listed.
    """
    sizes = check_shapes(ends=(ends, "B N 2"))
    check_integer(ends=ends)
    check_positive(num_corners=num_corners, min_votes=min_votes, capacity=capacity)
    if num_corners > MAX_CORNERS:
        raise ValueError(f"num_corners may be {MAX_CORNERS} at most, not {num_corners}")
    if backend_for(ends) == "triton":
        from shared_ops.kernels.votes import op

        pair, tally = op(ends, num_corners)
    else:
        pair, tally = reference(ends, num_corners)
    span = num_corners * num_corners
    found = (tally >= min_votes).sum(1)
    # One key orders by votes and breaks ties by pair, so the result is the same on every run.
    keys = (tally.long() * span + (span - 1 - pair)).topk(min(capacity, sizes["N"])).values
    keys = torch.where(filled(found, keys.shape[1]), keys, span - 1)
    pair = span - 1 - keys % span
    return torch.stack([pair // num_corners, pair % num_corners], -1), keys // span, found


def reference(ends: Tensor, num_corners: int) -> tuple[Tensor, Tensor]:
    """Pair numbers (low·C + high) and their votes, both (B, N). A pair's votes stand in one slot only."""
    low, high = torch.minimum(*ends.unbind(-1)), torch.maximum(*ends.unbind(-1))
    pair = torch.where((low >= 0) & (low < high) & (high < num_corners), low * num_corners + high, 0)
    pair = pair.sort(1).values
    slot = torch.arange(pair.shape[1], device=pair.device)
    leads = (pair > 0) & ((slot == 0) | (pair != pair.roll(1, 1)))
    return pair, torch.where(leads, torch.searchsorted(pair, pair, right=True) - slot, 0)
