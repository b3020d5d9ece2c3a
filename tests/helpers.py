import json
import logging
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import shared_ops
from shapefirst.runtime import leave_ranks

ROOT = Path(__file__).resolve().parent.parent
KERNEL_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BACKENDS = ["reference", "triton"] if find_spec("triton") else ["reference"]
TWO_RANKS = "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2  # for torchrun


@contextmanager
def backend(name):
    """Force a backend, and give the device that it is tested on."""
    with shared_ops.use_backend(name):
        yield KERNEL_DEVICE if name == "triton" else "cpu"


def run(program, *arguments, fails=False, **variables):
    """Run one of this environment's programs as a user would, and return all that it printed."""
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    result = subprocess.run(
        [Path(sys.executable).with_name(program), *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=ROOT,
        env=environment | {key: str(value) for key, value in variables.items()},
    )
    assert bool(result.returncode) == fails, result.stdout[-4000:]
    # detectron2's iopath logs a traceback of its own at every start.
    assert not re.search(r"Traceback.*\n(?!.*/iopath/)", result.stdout), result.stdout[-4000:]
    return result.stdout


def command(program, *arguments):
    """Run one of our commands in this process, which is far quicker than `run`."""
    main = next(iter(entry_points(group="console_scripts", name=program))).load()
    logger = logging.getLogger("dino_trainer")
    with patch.object(sys, "argv", [program, *map(str, arguments)]), patch.object(logger, "handlers", []):
        try:
            main()
        except SystemExit as end:
            if end.code:
                raise


def refused(message, *arguments):
    """The command must end with `message`, a pattern, and no traceback."""
    with pytest.raises(SystemExit) as end:
        command(*arguments)
    assert re.search(message, str(end.value.code)) and "Traceback" not in str(end.value.code), end.value.code


def contents(folder):
    """The bytes of each file in `folder` that is not hidden."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def train_on_two_ranks(recipe, *overrides):
    """Run `dino-trainer train` under torchrun on a CPU, and return all that it printed."""
    command = "-m", "dino_trainer", "train", "--config-file", recipe
    return run("torchrun", *TWO_RANKS, *command, *overrides, CUDA_VISIBLE_DEVICES="")


def ops_called(profile):
    """The kernels' ops among the events of a torch profiler."""
    return {event.name.split("::")[1] for event in profile.events() if event.name.startswith("shapefirst::")}


def _join(rank, work, store, arguments):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    work(rank, *arguments)
    leave_ranks()


def spawn(work, folder, *arguments):
    """Call `work(rank, *arguments)` on two gloo ranks."""
    torch.multiprocessing.spawn(_join, (work, folder / "store", arguments), nprocs=2, daemon=True)


def snippet(page, heading):
    """The first block of Python under a heading of a page of the docs."""
    section = (ROOT / "docs" / page).read_text(encoding="utf-8").split(heading)[1]
    return section.split("```python\n")[1].split("```")[0]


def assert_segment_agrees(checkpoint, coco, recalls, folder, tolerance):
    """`vclr export`, `segment` and `evaluate` must give the novel `recalls` that a host printed."""
    run("vclr", "export", checkpoint, "--out", folder / "model.safetensors")
    run(
        "vclr",
        "segment",
        coco / "val2017",
        "--weights",
        folder / "model.safetensors",
        "--out",
        folder / "found",
    )
    files = coco / "annotations/instances_val2017.json", folder / "found/results.json"
    printed = run("vclr", "evaluate", *files, "--known", "voc", "--json")
    ours = json.loads(printed[printed.index("{") :])
    for key, value in recalls.items():
        assert abs(ours[key] - float(value)) <= tolerance, key


def shake(model, std=0.02):
    """Move a new model off its zeros and ones, which would hide a tensor in the wrong place."""
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        if tensor.is_floating_point() and name not in ("mean", "std") and "preprocessor" not in name:
            tensor.data += (std if tensor.ndim < 3 else std / 10) * torch.randn_like(tensor)
    return model


def lacking_gradients(model):
    trained = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
    return [
        name for name, parameter in trained if parameter.grad is None or not parameter.grad.isfinite().all()
    ]
