"""Running a command as a user would, and laying pictures side by side."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import shapefirst.configs
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor, to_pil_image
from torchvision.utils import make_grid

CONFIGS = Path(shapefirst.configs.__file__).parent


def run(log: Path, program: str, *arguments: str | Path, **variables: str) -> None:
    """Run one of this environment's programs with further environment `variables`, its output in `log`."""
    print(" ", program, *arguments, flush=True)
    command = [Path(sys.executable).with_name(program), *arguments]
    with log.open("ab") as file:
        status = subprocess.run(
            command, stdout=file, stderr=file, env=os.environ | variables, check=False
        ).returncode
    if status:
        sys.exit(f"{log.read_text()[-2000:]}\nerror: {program} failed; all of its output is in {log}")


def sheet(pictures: Sequence[Image.Image], columns: int, side: int) -> Image.Image:
    """`pictures` in rows of `columns`, each resized to a square of `side` pixels."""
    tiles = [pil_to_tensor(picture.resize((side, side), Image.Resampling.BICUBIC)) for picture in pictures]
    return to_pil_image(make_grid(tiles, columns, padding=4, pad_value=255))
