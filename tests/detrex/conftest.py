import pytest
import torch
from detectron2.config import LazyConfig, instantiate

from tests.helpers import ROOT

CONFIGS = ROOT / "configs" / "detrex"


def scenes_config(scenes, monkeypatch):
    """The study's recipe on a few 64-pixel scenes, with nothing to download."""
    monkeypatch.setenv("SCENES_ROOT", str(scenes))
    config = LazyConfig.load(str(CONFIGS / "vclr_dino_r18_scenes.py"))
    config.model.backbone.pretrained, config.model.test_size = False, [64, 64]
    config.model.criterion.points.count = 64
    config.dataloader.train.dataset.views = [str(scenes / "depth")]
    return config


@pytest.fixture
def config(scenes, monkeypatch):
    return scenes_config(scenes, monkeypatch)


def batch(config, size=2, empty=False):
    mapper = instantiate(config.dataloader.train.mapper)
    records = instantiate(config.dataloader.train.dataset)[:size]
    return [mapper({**record, "annotations": []} if empty else record) for record in records]


def losses_of(model, data):
    torch.manual_seed(0)
    return model(data)


def optimizer_of(config, model):
    config.optimizer.params.model = model
    return instantiate(config.optimizer)
