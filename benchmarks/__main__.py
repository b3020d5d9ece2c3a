"""`make bench`: time the ops, losses, depth model and evaluator against their peers, on a GPU if any."""

from pathlib import Path

import torch

from benchmarks.cases import OPS
from benchmarks.criterion import criterion_rows
from benchmarks.depth import depth_rows
from benchmarks.harness import write_rows
from benchmarks.ibot import ibot_rows
from benchmarks.ops import op_rows
from benchmarks.recall import recall_rows

device = "cuda" if torch.cuda.is_available() else "cpu"
rows = [row for op in OPS for row in op_rows(op, device)]
rows += [row for head in ("wide", "lean") for row in criterion_rows(head, device)]
rows += ibot_rows(device)
rows += depth_rows(device)
rows += recall_rows()
write_rows(Path("outputs", "bench", "results.json"), rows)
