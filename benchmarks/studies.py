"""What the pretraining studies share: the real data's folder, and short runs of `dino-trainer`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from demo.steps import CONFIGS, run
from shapefirst.runtime import usable_cores

Data = Annotated[
    Path,
    Option(
        envvar="SHAPEFIRST_DATA",
        exists=True,
        file_okay=False,
        help="The folder that docs/architecture.md describes.",
    ),
]
Jobs = Annotated[int, Option(min=1, help="Runs at a time, each on one thread.")]
CORES = usable_cores()


def recipe(name: str) -> Path:
    """A file of `configs/dino/studies`."""
    return CONFIGS / "dino" / "studies" / f"{name}.yaml"


def pretrain(name: str, folder: Path, changes: list[str]) -> Path:
    """Train into `folder` and return it. A run that has finished is not repeated."""
    options = "--config-file", recipe(name), "--output-dir", folder
    run(folder.with_suffix(".log"), "dino-trainer", "train", *options, *changes, OMP_NUM_THREADS="1")
    return folder
