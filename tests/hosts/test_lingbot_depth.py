"""Checkpoints that the code of Robbyant/lingbot-depth writes, from the checkout in LINGBOT_DEPTH_ROOT."""

import os

import numpy as np
import pytest
import torch

from benchmarks.depth import official_depth, official_model
from depth_mdm.completer import Completer

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(not os.environ.get("LINGBOT_DEPTH_ROOT"), reason="LINGBOT_DEPTH_ROOT is not set"),
]
OTHER = dict(
    resamplers=["pixel_shuffle", "nearest", "conv_transpose", "bilinear"],
    res_block_in_norm="layer_norm",
    res_block_hidden_norm="group_norm",
    activation="silu",
    dim_times_res_block_hidden=2,
)


@pytest.mark.parametrize(
    ("backbone", "layers", "stack", "options"),
    [
        ("dinov2_vits14", 1, {}, {"remap_depth_out": "linear"}),
        ("dinov2_vits14", 1, {}, {}),
        ("dinov2_vits14_reg", [5, 11], OTHER, {"remap_depth_in": "linear", "mask_head": None}),
    ],
)
def test_its_checkpoint_gives_the_same_depth(backbone, layers, stack, options, tmp_path):
    theirs = official_model(
        tmp_path / "model.pt", backbone, layers, stack, num_tokens_range=[50, 150], **options
    )
    random = np.random.default_rng(0)
    image, metres = (
        random.integers(256, size=(100, 150, 3), dtype=np.uint8),
        random.uniform(0.5, 6, (100, 150)).astype(np.float32),
    )
    metres[20:70, 30:90], metres[::7, ::3] = 0, np.nan
    expected, ours = (
        official_depth(theirs, image, metres, half=False),
        Completer(tmp_path / "model.pt", device="cpu")(image, metres),
    )
    assert expected["depth"].std() > 1e-3
    torch.testing.assert_close(torch.from_numpy(ours.metres), expected["depth"], rtol=0, atol=1e-4)
    assert "mask" not in expected or np.mean(ours.valid == expected["mask"].numpy()) > 0.9999
