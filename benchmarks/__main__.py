"""`make bench`: time each op and the criterion against their peers, on the GPU if there is one."""

from pathlib import Path

import torch

from benchmarks.cases import OPS
from benchmarks.criterion import criterion_rows
from benchmarks.harness import write_rows
from benchmarks.ops import op_rows

device = "cuda" if torch.cuda.is_available() else "cpu"
rows = [row for op in OPS for row in op_rows(op, device)]
rows += [row for head in ("wide", "lean") for row in criterion_rows(head, device)]
write_rows(Path("outputs", "bench", "results.json"), rows)
