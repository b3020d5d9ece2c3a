"""Minimum-cost one-to-one assignment of many problems at once."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.tensors import check_floating, check_integer, check_shapes, precise

WORST_COST = 1e9
MAX_SIDE = 32768  # the kernel holds one row of the cost in a single block


def linear_assignment(cost: Tensor, counts: Tensor) -> Tensor:
    """Give each row its own column at the least total cost.

    Args:
        cost: (N, T, Q) for N problems, with T and Q up to 32,768. Costs are clipped to ±1e9, and NaN
            counts as 1e9, so that the search always ends.
        counts: (N,) how many of the leading rows take part.

    Returns:
        (N, T) int64 columns. Padded rows get −1, and so do the rows left over when there are fewer columns.
    """
    sizes = check_shapes(cost=(cost, "N T Q"), counts=(counts, "N"))
    check_floating(cost=cost)
    check_integer(counts=counts)
    if max(sizes["T"], sizes["Q"]) > MAX_SIDE:
        raise ValueError(f"cost may have {MAX_SIDE} rows and columns at most, not {tuple(cost.shape[1:])}")
    if backend_for(cost) == "triton":
        from shared_ops.kernels.assignment import op

        return op(cost.detach(), counts)
    return reference(cost.detach(), counts)


def reference(cost: Tensor, counts: Tensor) -> Tensor:
    problems = precise(cost).nan_to_num(WORST_COST).clamp_(-WORST_COST, WORST_COST).cpu().numpy()
    assigned = np.full(problems.shape[:2], -1)
    for result, problem, count in zip(assigned, problems, counts.tolist(), strict=True):
        rows, columns = linear_sum_assignment(problem[: max(count, 0)])
        result[rows] = columns
    return torch.as_tensor(assigned, dtype=torch.int64, device=cost.device)
