import pytest
from mmengine import Config
from mmengine.registry import init_default_scope

from tests.helpers import ROOT

CONFIGS = ROOT / "configs" / "mmdet"
init_default_scope("mmdet")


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
