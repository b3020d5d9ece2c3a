"""Kernels against their references: on a GPU where there is one, and otherwise in Triton's interpreter."""

import json
import math
import re
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import shared_ops
from benchmarks.cases import OPS, edge_cases, make_case
from benchmarks.parity import assert_agree, check_kernel, evaluate, scattered
from tests.helpers import KERNEL_DEVICE, ROOT, run

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning"
)  # NumPy's, on the interpreter's masked lanes


@pytest.mark.parametrize(("op", "size"), edge_cases())
def test_kernel_matches_reference(op, size):
    check_kernel(make_case(op, size, KERNEL_DEVICE))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_kernel_takes_non_contiguous_and_half_precision_inputs(op, dtype):
    case = make_case(op, "odd", KERNEL_DEVICE).in_half(dtype).map(scattered)
    assert not any(tensor.is_contiguous() for tensor in case.tensors)
    check_kernel(case)


def test_parity_check_notices_one_wrong_entry():
    case = make_case("snap_chords", "odd")
    (wrong,) = evaluate(case)
    wrong[0, 0, 0] += 1
    with pytest.raises(AssertionError, match="differs in 1 of"):
        assert_agree(case, [wrong], evaluate(case))


def test_snapping_radius_and_a_gentle_test_reach_the_kernels():
    check_kernel(replace(make_case("snap_chords", "odd", KERNEL_DEVICE), options={"radius": 3.0, "tau": 2.0}))
    options = {"width": 1.5, "tolerance": 0.4, "probability": 0.25, "min_density": 0.3}
    check_kernel(replace(make_case("acontrario_scores", "odd", KERNEL_DEVICE), options=options))


@pytest.mark.parametrize("shape", [(6, 9, 9), (4, 12, 40), (4, 10, 6)])
def test_assignment_is_optimal_among_ties(shape):
    cost = torch.randint(4, shape, device=KERNEL_DEVICE).float()
    counts = torch.full(shape[:1], shape[1], device=KERNEL_DEVICE)
    totals = []
    for backend in ("triton", "reference"):
        with shared_ops.use_backend(backend):
            columns = shared_ops.linear_assignment(cost, counts)
        assert all(len(set(row.tolist()) - {-1}) == min(shape[1:]) for row in columns)
        totals.append((cost.gather(2, columns.clamp(min=0)[..., None])[..., 0] * (columns >= 0)).sum(1))
    assert torch.equal(*totals)


@pytest.mark.parametrize("backend", ["triton", "reference"])
def test_assignment_ends_on_costs_that_are_not_finite(backend):
    cost = torch.tensor([[[math.nan, 1, math.inf], [math.nan] * 3, [-math.inf, 0, 0]]], device=KERNEL_DEVICE)
    with shared_ops.use_backend(backend):
        assert shared_ops.linear_assignment(cost, torch.tensor([3], device=KERNEL_DEVICE)).tolist() == [
            [1, 2, 0]
        ]


class Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op.namespace == "shapefirst":
            self.seen.append((op, arguments))
        return op(*arguments, **(options or {}))


@pytest.mark.parametrize("op", OPS)
def test_op_is_registered_for_autograd_and_compilation(op):
    case = make_case(op, "odd", KERNEL_DEVICE)
    with shared_ops.use_backend("triton"):
        with Calls() as calls:
            eager = evaluate(case)
        # The prototypes' kernel writes its gradient in the forward pass.
        assert len(calls.seen) == (2 if case.trained and op != "prototype_cross_entropy" else 1)
        for kernel_op, arguments in calls.seen:
            arguments = [item.detach() if torch.is_tensor(item) else item for item in arguments]
            torch.library.opcheck(kernel_op, arguments, test_utils=("test_schema", "test_faketensor"))
        assert_agree(case, evaluate(case, torch.compile(case.op, fullgraph=True, backend="aot_eager")), eager)


def test_every_kernel_compiles_for_sm90_without_spills():
    printed = run("python", "-m", "benchmarks.sm90", "unit", "odd", "small")
    reports = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    kernels = {name: found for report in reports for name, found in report["kernels"].items()}
    sources = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("shared_ops/kernels/*.py"))
    assert sorted(kernels) == sorted(re.findall(r"def (\w+_kernel)\(", sources))
    assert [
        name for name, found in kernels.items() if found["target"] != "sm_90a" or found["spilled_bytes"]
    ] == []
