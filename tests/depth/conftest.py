import pytest
import torch

from demo.depth import write_frames
from depth_mdm.model import DepthModel, new_layout
from depth_mdm.settings import DepthSettings
from dino_trainer.config import load_config
from dino_trainer.loop import train
from tests.helpers import ROOT

TINY = ROOT / "configs" / "depth" / "tiny.yaml"
SHORT = ["mdm.grid=[3,4]", "train.batch_size_per_gpu=2", "train.OFFICIAL_EPOCH_LENGTH=2", "optim.epochs=2"]


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    """Four rendered frames of 96 pixels, with clean depth in millimetres."""
    return write_frames(tmp_path_factory.mktemp("frames"), 4, size=96, seed=0)


@pytest.fixture
def overrides(frames, tmp_path):
    return [*SHORT, f"train.dataset_path={frames}", f"train.output_dir={tmp_path / 'out'}"]


@pytest.fixture
def configure(overrides):
    return lambda *more: load_config(TINY, [*overrides, *more])


@pytest.fixture(scope="session")
def weights(frames, tmp_path_factory):
    """The folder of a run of four steps."""
    out = tmp_path_factory.mktemp("run")
    train(*load_config(TINY, [*SHORT, f"train.dataset_path={frames}", f"train.output_dir={out}"]))
    return out


def small_model(*changes):
    config, _ = load_config(TINY, changes)
    model = DepthModel(new_layout(config.student, DepthSettings(**config.mdm)))
    model.load_state_dict(
        {name: value + 0.02 * torch.randn_like(value) for name, value in model.state_dict().items()}
    )
    return model.eval()
