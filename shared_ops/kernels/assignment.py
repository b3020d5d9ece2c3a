"""Assignment by shortest augmenting paths: one program for each problem, its state in registers.

Only the columns carry dual prices. A matched row's price follows from its own column, whose reduced cost
is zero.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from shared_ops import assignment
from shared_ops.kernels.common import INF, block, launch

WORST_COST = tl.constexpr(assignment.WORST_COST)


@triton.jit
def _row(cost: tl.tensor, row: tl.tensor, column: tl.tensor, Q: tl.tensor) -> tl.tensor:
    """One row of costs. Columns past Q are free ones, for the rows that outnumber the real columns."""
    values = tl.load(cost + row.to(tl.int64) * Q + column, mask=column < Q, other=0.0).to(tl.float32)
    return tl.maximum(tl.where(values < WORST_COST, values, WORST_COST), -WORST_COST).to(tl.float64)


@triton.jit
def _at(values: tl.tensor, column: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(column == index, values, 0))


@triton.jit(do_not_specialize=["T", "Q"])
def assignment_kernel(
    cost: tl.tensor, counts: tl.tensor, assigned: tl.tensor, T: tl.tensor, Q: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    problem = tl.program_id(0).to(tl.int64)
    cost += problem * T * Q
    rows = tl.minimum(tl.load(counts + problem).to(tl.int32), T)
    column = tl.arange(0, BLOCK)
    exists = column < tl.maximum(Q, rows)
    price = tl.zeros([BLOCK], tl.float64)
    owner = tl.full([BLOCK], -1, tl.int32)

    for start in range(rows):
        new_row = tl.zeros([], tl.int32) + start
        distance = _row(cost, new_row, column, Q) - price
        previous = tl.full([BLOCK], -1, tl.int32)
        unvisited = exists
        reach, end = tl.min(tl.where(unvisited, distance, INF), 0, return_indices=True)
        row = _at(owner, column, end)
        while row >= 0:
            unvisited = unvisited & (column != end)
            reduced = _row(cost, row, column, Q) - price
            through = reach + (reduced - _at(reduced, column, end))
            shorter = unvisited & (through < distance)
            distance = tl.where(shorter, through, distance)
            previous = tl.where(shorter, end, previous)
            reach, end = tl.min(tl.where(unvisited, distance, INF), 0, return_indices=True)
            row = _at(owner, column, end)
        price = tl.where(exists & (unvisited == 0), price + distance - reach, price)

        before = _at(previous, column, end)
        while before >= 0:
            owner = tl.where(column == end, _at(owner, column, before), owner)
            end = before
            before = _at(previous, column, end)
        owner = tl.where(column == end, new_row, owner)

    tl.store(assigned + problem * T + owner, column, mask=(owner >= 0) & (column < Q))


def _allocate(cost: Tensor, counts: Tensor) -> Tensor:
    return cost.new_full(cost.shape[:2], -1, dtype=torch.int64)


@torch.library.custom_op("shapefirst::linear_assignment", mutates_args=())
def op(cost: Tensor, counts: Tensor) -> Tensor:
    assigned = _allocate(cost, counts)
    problems, rows, columns = cost.shape
    size = max(block(max(rows, columns)), 32)
    grid = (problems if cost.numel() else 0,)
    warps = min(max(size // 256, 1), 32)
    launch(assignment_kernel, grid, cost, counts, assigned, rows, columns, size, num_warps=warps)
    return assigned


op.register_fake(_allocate)
