import numpy as np
import pytest
from PIL import Image

from benchmarks.inputs import drawings
from dino_trainer.config import load_config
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
        *("boundary.max_false_alarms=1000", "checkpointing.period=2"),
    ]


@pytest.fixture
def configure(overrides):
    return lambda *more: load_config(TINY, [*overrides, *more])
