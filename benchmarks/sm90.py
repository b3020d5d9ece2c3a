"""Compile every kernel for sm_90 without a GPU, from the arguments that its op really passes.

Prints a line of JSON for each op, at the last of the sizes given as arguments: its kernels' registers,
spilled and shared bytes and use of tensor cores, and at the papers' size its floor on an H100.
"""

import json
import re
import subprocess
import sys
from importlib import import_module
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from benchmarks.cases import OPS, make_case
from benchmarks.floors import H100, work_of
from benchmarks.parity import evaluate


def _resources(compiled: Any) -> dict[str, Any]:
    with NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    counts, code = dict(re.findall(r"(\w+):(\d+)", usage)), compiled.asm["ptx"]
    return {
        "target": re.findall(r"\.target (\w+)", code)[0],
        "registers": int(counts["REG"]),
        "spilled_bytes": int(counts["STACK"]),
        "shared_bytes": compiled.metadata.shared,
        "tensor_cores": "mma." in code,
    }


def main(sizes: list[str]) -> None:
    hopper = SimpleNamespace(  # as much of a driver as compiling needs
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(hopper)
    launch, kernels = triton.JITFunction.run, {}

    def compile_only(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
        kernels[kernel.__name__] = launch(kernel, *arguments, grid=grid, warmup=True, **options)

    triton.JITFunction.run = compile_only
    for op in OPS:
        cases = [make_case(op, size) for size in sizes]
        kernels.clear()
        vars(import_module(cases[0].op.__module__))["backend_for"] = lambda _: "triton"
        for case in (some for full in cases for some in (full, full.in_half())):
            results = evaluate(case)
        report: dict[str, Any] = {
            "op": op,
            "kernels": {name: _resources(one) for name, one in kernels.items()},
        }
        if sizes[-1] == "paper":
            work = work_of(case, results)
            report |= work._asdict() | {"floor_ms": work.milliseconds(H100)}
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["paper"])
