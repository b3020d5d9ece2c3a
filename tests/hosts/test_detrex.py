"""An unedited checkout of IDEA-Research/detrex, named by DETREX_ROOT."""

import pytest
import torch

from tests.helpers import shake
from tests.hosts.checkouts import root_of

pytestmark = pytest.mark.hosts
pytest.importorskip("detectron2")

from detectron2.checkpoint import DetectionCheckpointer  # noqa: E402
from detectron2.config import LazyConfig, instantiate  # noqa: E402

from tests.detrex.conftest import CONFIGS, batch, losses_of, scenes_config  # noqa: E402
from tests.detrex.tools import train_resume_and_evaluate  # noqa: E402
from vclr.segmenter import Segmenter  # noqa: E402


def test_train_resume_and_evaluate_with_its_own_tool(small_coco, tmp_path):
    root = root_of("DETREX_ROOT")
    command = [*([] if torch.cuda.is_available() else ["-O"]), root / "tools/train_net.py"]  # it asserts CUDA
    train_resume_and_evaluate(command, small_coco, tmp_path, PYTHONPATH=root)


def test_its_backbone_neck_and_transformer_give_our_losses_and_export(scenes, monkeypatch, tmp_path):
    root_of("DETREX_ROOT")
    data, models = batch(scenes_config(scenes, monkeypatch)), []
    for key in ("image", "view"):
        data[1][key] = data[1][key][:, :, :50]
    truth = data[1]["instances"]
    truth.gt_masks.tensor = truth.gt_masks.tensor[:, :, :50]
    for recipe in ("vclr_dino_r50_voc.py", "vclr_dino_r50_detrex_parts.py"):
        settings = LazyConfig.load(str(CONFIGS / recipe)).model
        settings.transformer["queries" if "voc" in recipe else "two_stage_num_proposals"] = 30
        settings.update(mask_head="lean", denoising_queries=20, test_size=[64, 64])
        settings.criterion.matcher.pair_iou = 0
        models.append(instantiate(settings))
    ours, theirs = shake(models[0], 0.005), models[1]
    theirs.load_state_dict(ours.state_dict())
    assert type(theirs.student.transformer).__module__.startswith("projects.dino")

    losses = [losses_of(model, data) for model in models]
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-4)
    sum(sum(some.values()) for some in losses).backward()
    for (name, mine), other in zip(
        sorted(ours.named_parameters()), dict(sorted(theirs.named_parameters())).values(), strict=True
    ):
        if mine.requires_grad:
            assert (mine.grad - other.grad).norm() <= 1e-2 * other.grad.norm() + 1e-5, name

    DetectionCheckpointer(theirs, str(tmp_path)).save("a")
    with torch.no_grad():
        hosted = theirs.eval()(data[:1])[0]["instances"]
    alone = Segmenter(tmp_path / "a.pth", "cpu")(data[0]["image"].permute(1, 2, 0).numpy())
    torch.testing.assert_close(alone.boxes, hosted.pred_boxes.tensor, atol=1e-3, rtol=0)
