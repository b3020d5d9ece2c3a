"""`make bench`: every row for a CPU. Arguments choose parts; `gpu_check` has the rows for a GPU."""

import os
from functools import partial
from pathlib import Path

from benchmarks.cases import OPS
from benchmarks.commands import command_rows
from benchmarks.criterion import criterion_rows
from benchmarks.depth import depth_rows
from benchmarks.detection.rows import inference_rows, loading_rows, step_rows
from benchmarks.harness import Part, run_parts
from benchmarks.ibot import ibot_rows
from benchmarks.ops import op_rows
from benchmarks.pretraining import overhead_rows
from benchmarks.recall import recall_rows

os.environ["CUDA_VISIBLE_DEVICES"] = ""
parts: dict[str, Part] = {
    "v-CLR steps": step_rows,
    "v-CLR inference": inference_rows,
    "v-CLR loading": loading_rows,
}
parts |= {f"op {op}": partial(op_rows, op, "cpu") for op in OPS}
parts["criterion"] = partial(criterion_rows, "wide", "cpu")
parts["overhead"] = partial(overhead_rows, "cpu", "vitb16_boundary.yaml", 4, rounds=5)
parts |= {"iBOT": partial(ibot_rows, "cpu"), "depth": partial(depth_rows, "cpu"), "recall": recall_rows}
parts["commands"] = command_rows
run_parts(parts, Path("outputs", "bench", "results.json"))
