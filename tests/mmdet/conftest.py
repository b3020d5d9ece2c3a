import pytest
import torch
from mmengine import Config
from mmengine.registry import init_default_scope

from demo.dataset import write_scenes
from tests.helpers import ROOT
from vclr.data.proposals import write_proposals

CONFIGS = ROOT / "configs" / "mmdet"
init_default_scope("mmdet")


def one_square(image):
    mask = torch.zeros(1, image.height, image.width, dtype=torch.bool)
    mask[:, 2:20, 2:20] = True
    return mask, torch.ones(1)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, "train", 4, size=64, seed=0, depth=root / "depth")
    write_scenes(root, "val", 2, size=64, seed=1)
    write_proposals(root / "train", root / "proposals.json", lambda: one_square, {})
    return root


@pytest.fixture
def config(scenes, monkeypatch):
    """The demo's recipe on a few 64-pixel scenes, with nothing to download."""
    monkeypatch.setenv("SCENES_ROOT", str(scenes))
    config = Config.fromfile(CONFIGS / "vclr_dino_r18_scenes.py")
    config.model.backbone.init_cfg = None
    config.model.criterion.points.count = 64
    config.train_dataloader.dataset.views = [str(scenes / "depth")]
    config.train_dataloader.dataset.pipeline[4].scale = (64, 64)
    return config
