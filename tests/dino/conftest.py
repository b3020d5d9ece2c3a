import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.inputs import drawings
from dino_trainer.config import load_config
from dino_trainer.loop import train
from shapefirst.images import write_image
from tests.helpers import ROOT

TINY = ROOT / "configs" / "dino" / "tiny_boundary.yaml"


@pytest.fixture
def overrides(tmp_path):
    """Six steps at 64 pixels, on a flat folder of JPEG and PNG files of which one is grey."""
    for index, grey in enumerate(drawings(5, 96, 96).mul(255).byte().numpy()):
        pixels = np.dstack([grey, grey, 255 - grey]) if index else grey
        write_image(tmp_path / "images" / f"{index}.{'png' if index % 2 else 'jpg'}", Image.fromarray(pixels))
    return [
        f"train.dataset_path={tmp_path / 'images'}",
        f"train.output_dir={tmp_path / 'out'}",
        *("train.batch_size_per_gpu=2", "train.OFFICIAL_EPOCH_LENGTH=2", "optim.epochs=3", "student.depth=1"),
        *("crops.global_crops_size=64", "crops.local_crops_size=32", "student.drop_path_rate=0.1"),
        *("boundary.min_segments=1", "boundary.max_corners=48", "boundary.max_candidates=128"),
        *("boundary.max_false_alarms=1000", "boundary.forcing_probability=1", "checkpointing.period=2"),
    ]


@pytest.fixture
def configure(overrides):
    return lambda *more: load_config(TINY, [*overrides, *more])


@pytest.fixture
def teacher(configure, tmp_path):
    """The output folder of a run of two steps."""
    train(*configure("optim.epochs=1", f"train.output_dir={tmp_path / 'teacher'}"))
    return tmp_path / "teacher"


def write_classes(root, count, seed=0):
    """Five folders, each of `count` drawings in a colour of its own."""
    torch.manual_seed(seed)
    for label, colour in enumerate([(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1)]):
        for index, grey in enumerate(drawings(count, 96, 96).mul(128).add(127).byte().numpy()):
            write_image(root / f"{label}/{index}.png", Image.fromarray(grey[..., None] * np.uint8(colour)))
    return root
