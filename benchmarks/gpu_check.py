"""Every kernel's parity and timing on a GPU. It needs no host framework, and goes on past a failure."""

import sys
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch

from benchmarks.cases import OPS, edge_cases, make_case
from benchmarks.criterion import Workload, criterion_rows
from benchmarks.harness import Row, device_name, write_rows
from benchmarks.ops import op_rows
from benchmarks.parity import check_kernel, runner, scattered
from benchmarks.targets import target_call, target_rows


def _parity(op: str) -> None:
    for size in [size for name, size in edge_cases() if name == op] + ["paper"]:
        case = make_case(op, size, "cuda")
        check_kernel(case)
        check_kernel(case.in_half().map(scattered))
    _never_waits(runner(case))


def _never_waits(call: Callable[[], object]) -> None:
    call()
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _criterion_never_waits() -> None:
    work = Workload("lean", "cuda")
    _never_waits(partial(work.step, work.matched_only))


def _checks() -> Iterator[tuple[str, Callable[[], list[Row] | None]]]:
    for op in OPS:
        yield f"{op}: equals its reference, and never waits for the host", partial(_parity, op)
    yield "matcher and criterion never wait for the host", _criterion_never_waits
    yield "boundary targets never wait for the host", lambda: _never_waits(target_call())
    for op in OPS:
        yield f"{op}: timing", partial(op_rows, op, "cuda")
    for head, half in (("wide", False), ("wide", True), ("lean", False)):
        yield f"criterion, {head} head: timing", partial(criterion_rows, head, "cuda", half)
    yield "boundary targets: timing", target_rows


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("error: the GPU check needs a CUDA device; without one, `make test` interprets the kernels")
    import triton

    print(f"{device_name('cuda')}, torch {torch.__version__}, Triton {triton.__version__}")
    rows, failures = [], []
    for name, check in _checks():
        try:
            measured = check()
        except Exception:
            failures.append(name)
            print(f"FAILED {name}\n{traceback.format_exc(limit=-2)[-1200:]}", flush=True)
        else:
            rows += measured or []
            if measured is None:
                print(f"ok {name}", flush=True)
    write_rows(Path("outputs", "bench", "gpu_check.json"), rows)
    if failures:
        sys.exit("failed:\n  " + "\n  ".join(failures))


if __name__ == "__main__":
    main()
