"""Our backbone against a checkout of Robbyant/lingbot-vision, named by LINGBOT_VISION_ROOT."""

import os
from importlib import import_module

import pytest
import torch

from dino_trainer.backbone import ARCHITECTURES
from dino_trainer.export import export_backbone
from dino_trainer.layouts import to_lingbot
from dino_trainer.pretrained import read_pretrained
from tests.helpers import shake
from tests.hosts.checkouts import root_of

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(not os.environ.get("LINGBOT_VISION_ROOT"), reason="LINGBOT_VISION_ROOT is not set"),
]


@pytest.fixture
def lingbot(monkeypatch):
    monkeypatch.syspath_prepend(root_of("LINGBOT_VISION_ROOT"))
    return import_module("lingbot_vision.loader")


def assert_same_tokens(ours, theirs):
    images, masks = torch.rand(2, 3, 48, 80), torch.rand(2, 15) < 0.3
    tokens = theirs((images - ours.mean) / ours.std, masks=masks, is_training=True)
    expected = tokens["x_norm_clstoken"], tokens["x_norm_patchtokens"]
    torch.testing.assert_close(ours(images, masks), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("size", ["s", "g"])
def test_its_file_loads_here_and_our_export_loads_there(lingbot, size, tmp_path, monkeypatch):
    if size == "g":  # two of its blocks
        vit = import_module("lingbot_vision.vit")
        build = vit.LingBotVisionTransformer
        monkeypatch.setattr(
            vit, "LingBotVisionTransformer", lambda **options: build(**options | {"depth": 2})
        )
        monkeypatch.setitem(ARCHITECTURES, "vit_giant2", (1536, 2, 24))
    theirs, _ = lingbot.build_backbone_from_cfg(lingbot.load_config(f"configs/lbot_vision_vit{size}.yaml"))
    buffers = {name: value.clone() for name, value in theirs.named_buffers()}
    shake(theirs).eval().load_state_dict(buffers, strict=False)
    torch.save(theirs.state_dict(), tmp_path / "model.pt")
    ours = read_pretrained(str(tmp_path / "model.pt")).backbone()
    assert_same_tokens(ours, theirs)
    assert to_lingbot(ours.state_dict()).keys() == theirs.state_dict().keys()

    assert export_backbone(str(tmp_path), tmp_path / "any-name") == ["timm", "LingBot-Vision"]
    assert_same_tokens(ours, lingbot.load_pretrained_backbone(tmp_path / "any-name", device="cpu")[0])
