"""Every kernel's parity, then every timing, on a GPU. It needs no host framework. Arguments choose parts."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.cases import OPS, edge_cases, make_case
from benchmarks.criterion import Workload
from benchmarks.detection.host_free import host_free_rows
from benchmarks.harness import Part, device_name, run_parts
from benchmarks.ops import op_rows
from benchmarks.parity import check_kernel, runner, scattered
from benchmarks.pretraining import overhead_rows, throughput_rows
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


def _parts() -> dict[str, Part]:
    parts: dict[str, Part] = {f"check {op}": partial(_parity, op) for op in OPS}
    parts["check that matcher and criterion never wait"] = _criterion_never_waits
    parts["check that boundary targets never wait"] = lambda: _never_waits(target_call())
    parts |= {f"time targets, {corners}": partial(target_rows, corners) for corners in ("vit", "shi_tomasi")}
    parts["time the v-CLR step"] = partial(host_free_rows, "cuda")
    parts |= {f"time op {op}": partial(op_rows, op, "cuda") for op in OPS}
    compiled = "train.compile=true"
    parts["time ViT-L's throughput"] = partial(throughput_rows, "cuda", 96, compiled)
    parts["time ViT-L's overhead"] = partial(
        overhead_rows, "cuda", "vitl16_boundary.yaml", 48, compiled, rounds=5
    )
    return parts


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("error: the GPU check needs a CUDA device; without one, `make test` interprets the kernels")
    print(f"{device_name('cuda')}, torch {torch.__version__}, Triton {import_module('triton').__version__}")
    run_parts(_parts(), Path("outputs", "bench", "gpu_check.json"))
