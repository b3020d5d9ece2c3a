"""MMDetection's own tools, unedited, with torch's safe loading left on."""

import re
from pathlib import Path

import mmdet
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdet_vclr import load_detector
from tests.helpers import assert_segment_agrees, run, snippet
from tests.kills import host_progress, under_kills
from tests.mmdet.conftest import CONFIGS
from vclr.segmenter import Segmenter

TOOLS = Path(mmdet.__file__).parent / ".mim" / "tools"


def recalls(log):
    return dict(re.findall(r"novel/(\w+/AR@\d+): ([\d.]+)", log))


def test_prepare_train_resume_and_test_on_real_images(small_coco, tmp_path):
    work, edge = tmp_path / "work", small_coco["VCLR_PREPARED"] / "edge"

    def tool(name, *arguments, steps=0):
        options = [f"train_cfg.max_iters={steps}", f"train_dataloader.dataset.views=[{edge}]"]
        options += ["param_scheduler.1.end=4", "default_hooks.logger.interval=1"]
        command = TOOLS / name, CONFIGS / "vclr_dino_r18_small.py", *arguments, "--work-dir", work
        return run("python", *command, "--cfg-options", *options, **small_coco)

    assert float(re.findall(r" loss_obj: ([\d.]+)", tool("train.py", steps=2))[-1]) > 0
    resumed = tool("train.py", "--resume", steps=4)
    assert re.findall(r"Iter\(train\) \[(\d)/4\]", resumed) == ["3", "4"]
    assert recalls(tool("test.py", work / "iter_4.pth")) == recalls(resumed)
    assert float(recalls(resumed)["bbox/AR@100"]) > 0 and "segm/AR@100" in recalls(resumed)
    assert_segment_agrees(work / "iter_4.pth", small_coco["COCO_ROOT"], recalls(resumed), tmp_path, 0.01)


class Snapshots(Hook):
    priority = "LOWEST"

    def __init__(self):
        self.states = []

    def before_train(self, runner):
        self.after_train_iter(runner)

    def after_train_iter(self, runner, **_):
        self.states.append({name: value.clone() for name, value in runner.model.state_dict().items()})


def train(config, steps, resume=False):
    config.merge_from_dict({"train_cfg.max_iters": steps, "resume": resume, "log_level": "ERROR"})
    runner, snapshots = Runner.from_cfg(config), Snapshots()
    runner.register_hook(snapshots)
    runner.train()
    return snapshots.states


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_teacher_follows_optimiser_steps_and_survives_resume_and_export(
    config, scenes, tmp_path, monkeypatch
):
    config.work_dir, config.optim_wrapper.accumulative_counts = str(tmp_path), 2
    config.param_scheduler = [dict(type="MultiStepLR", by_epoch=False, milestones=[3], end=4)]
    start, waiting, stepped = train(config, 2)
    teacher, student = (f"{branch}.detector.query_embedding.weight" for branch in ("teacher", "student"))
    assert torch.equal(start[teacher], start[student]) and torch.equal(waiting[teacher], start[teacher])
    assert not torch.equal(stepped[teacher], start[teacher])
    torch.testing.assert_close(
        stepped[teacher], 0.95 * start[teacher] + 0.05 * stepped[student], atol=1e-6, rtol=0
    )
    (tmp_path / "last_checkpoint").write_text("")  # as a kill can leave it
    torch.testing.assert_close(train(config, 4, resume=True)[0], stepped, atol=0, rtol=0)
    checkpoint = tmp_path / "iter_4.pth"
    assert torch.load(checkpoint, weights_only=True)["optimizer"]["param_groups"][-1]["lr"] == pytest.approx(
        4e-5
    )

    files = {"config.py": tmp_path / Path(config.filename).name, "checkpoint.pth": checkpoint}
    for name, path in (files | {"photo.png": scenes / "val/0000.png"}).items():
        (tmp_path / name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    exec(snippet("vclr-mmdet.md", "## Export and predict"), {})
    models = (
        load_detector(tmp_path / "vclr.safetensors"),
        init_detector(config, str(checkpoint), device="cpu"),
    )
    found = [inference_detector(model, str(scenes / "val/0000.png")).pred_instances for model in models]
    assert len(found[0]) > 0
    for path in (tmp_path / "vclr.safetensors", checkpoint):  # both open without the host, too
        alone = Segmenter(path, "cpu", (64, 64))(scenes / "val/0000.png")
        config.test_dataloader.dataset.pipeline[1].scale = (64, 64)
        hosted = inference_detector(
            init_detector(config, str(checkpoint), device="cpu"), str(scenes / "val/0000.png")
        )
        torch.testing.assert_close(alone.boxes, hosted.pred_instances.bboxes, atol=1e-3, rtol=0)
    torch.testing.assert_close(*(some.to_dict() for some in found))


def resume(config):
    train(config, 30, resume=True)


@pytest.mark.slow
def test_training_survives_kills(config, tmp_path):
    config.merge_from_dict({"work_dir": str(out := tmp_path / "out"), "default_hooks.checkpoint.interval": 1})

    def check():
        assert (
            torch.load(out / "iter_30.pth", weights_only=True)["optimizer"]["state"].popitem()[1]["step"]
            == 30
        )

    under_kills(resume, (config,), out, lambda: host_progress(out, "iter_30.pth"), check, "iter_", 0.5)
