"""detectron2's own tool, unedited, with torch's safe loading left on."""

import os
import runpy
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

from tests.detrex.conftest import CONFIGS
from tests.detrex.tools import train_resume_and_evaluate
from tests.kills import host_progress, under_kills

TOOL = Path(sysconfig.get_path("purelib"), "tools", "lazyconfig_train_net.py")


def test_train_resume_and_evaluate_on_real_images(small_coco, tmp_path):
    train_resume_and_evaluate([TOOL], small_coco, tmp_path)


def resume(scenes, out):
    os.environ["SCENES_ROOT"] = str(scenes)
    options = [f"train.output_dir={out}", "train.max_iter=30", "train.checkpointer.period=1"]
    options += ["model.backbone.pretrained=false", f"dataloader.train.dataset.views=[{scenes / 'depth'}]"]
    sys.argv[1:] = ["--config-file", str(CONFIGS / "vclr_dino_r18_scenes.py"), "--resume", *options]
    runpy.run_path(str(TOOL), run_name="__main__")


@pytest.mark.slow
def test_training_survives_kills(scenes, tmp_path):
    out = tmp_path / "out"

    def check():
        assert torch.load(out / "model_final.pth", weights_only=True)["iteration"] == 29

    under_kills(
        resume, (scenes, out), out, lambda: host_progress(out, "model_final.pth"), check, "model_0", 0.5
    )
