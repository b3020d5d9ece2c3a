"""Compile every kernel for sm_90 without a GPU, from the arguments that its op really passes."""

import json
import pkgutil
from importlib import import_module

import triton
from triton.backends.compiler import GPUTarget

import shared_ops.kernels
from benchmarks.cases import OPS, make_case
from benchmarks.parity import evaluate


class Hopper:
    """As much of a driver as compiling needs."""

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def main():
    triton.runtime.driver.set_active(Hopper())
    launch, sizes = triton.JITFunction.run, {}

    def compile_only(kernel, *arguments, grid, warmup, **options):
        compiled = launch(kernel, *arguments, grid=grid, warmup=True, **options)
        assert ".target sm_90" in compiled.asm["ptx"]
        sizes[kernel.__name__] = len(compiled.asm["cubin"])

    triton.JITFunction.run = compile_only
    for found in pkgutil.iter_modules(shared_ops.kernels.__path__):
        module = import_module(f"shared_ops.kernels.{found.name}")
        sizes.update({name: 0 for name in vars(module) if name.endswith("_kernel")})
    cases = [make_case(op, size) for op in OPS for size in ("unit", "odd", "small")]
    for case in cases:
        import_module(case.op.__module__).backend_for = lambda _: "triton"
        evaluate(case)
        evaluate(case.in_half())
    print(json.dumps(sizes))


if __name__ == "__main__":
    main()
