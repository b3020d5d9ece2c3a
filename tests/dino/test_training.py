import json
import math
from pathlib import Path

import pytest
import torch

from dino_trainer.loop import Trainer, train
from shapefirst.errors import InputError
from shapefirst.files import read_json
from tests.dino.conftest import TINY
from tests.helpers import run, snippet, train_on_two_ranks


def saved(folder, step):
    return torch.load(Path(folder, f"model_{step:07d}.rank_0.pth"), weights_only=True)


def test_the_command_writes_dinov2s_files_and_weights_that_find_lines(overrides, tmp_path):
    out = tmp_path / "elsewhere"
    run(
        "dino-trainer",
        "train",
        "--config-file",
        TINY,
        "--output-dir",
        out,
        *overrides,
        "checkpointing.max_to_keep=2",
        "train.num_workers=1",
    )
    assert sorted(path.relative_to(out).as_posix() for path in out.rglob("*.*")) == [
        "config.yaml",
        "eval/training_5/teacher.safetensors",
        "eval/training_5/teacher_checkpoint.pth",
        "last_checkpoint.rank_0",
        "logs/log.txt",
        "model_0000003.rank_0.pth",
        "model_0000005.rank_0.pth",
        "training_metrics.json",
    ]
    first, last = map(json.loads, (out / "training_metrics.json").read_text().splitlines())
    assert (first["iteration"], last["iteration"]) == (0, 5)
    assert first["boundary_loss"] == pytest.approx(4 * math.log(32), rel=0.05)
    assert first["total_loss"] == pytest.approx(sum(v for k, v in first.items() if k.endswith("_loss")) / 2)
    assert {"segments_per_image", "boundary_token_share", "skipped_image_share", "lr", "wd", "mom"} < set(
        last
    )
    teacher = torch.load(out / "eval/training_5/teacher_checkpoint.pth", weights_only=True)["teacher"]
    assert torch.equal(teacher["backbone.cls_token"], saved(out, 5)["model"]["teacher.backbone.cls_token"])

    options = "--weights", out / "eval/training_5/teacher.safetensors", "--overlays", tmp_path / "pictures"
    run(
        "dinov2-boundary",
        "lines",
        tmp_path / "images",
        "--size",
        96,
        "--out",
        tmp_path / "lines.json",
        *options,
    )
    assert all(record["lines"] for record in read_json(tmp_path / "lines.json"))
    assert len(list((tmp_path / "pictures").iterdir())) == 5


def test_a_mistake_ends_with_a_message(tmp_path):
    assert "train.dataset_path is not set" in run(
        "dino-trainer", "train", "--output-dir", tmp_path, "--config-file", TINY, fails=True
    )


@pytest.mark.parametrize("centering", ["centering", "sinkhorn_knopp"])
def test_a_resumed_run_equals_an_uninterrupted_one(configure, tmp_path, centering, monkeypatch):
    monkeypatch.setattr("dino_trainer.loop.default_device", lambda: torch.device("cpu"))
    config, registry = configure(f"train.centering={centering}")
    train(config, registry)
    whole = saved(tmp_path / "out", 5)
    (tmp_path / "out/last_checkpoint.rank_0").write_text("model_0000001.rank_0.pth")
    (tmp_path / "out/model_0000005.rank_0.pth").unlink()
    train(config, registry)
    torch.testing.assert_close(saved(tmp_path / "out", 5)["model"], whole["model"], rtol=0, atol=0)
    assert len((tmp_path / "out/training_metrics.json").read_text().splitlines()) == 2
    with pytest.raises(InputError, match=r"student\.depth was 1 and is now 2"):
        train(*configure(f"train.centering={centering}", "student.depth=2"))


def test_saved_on_two_ranks_and_resumed_on_one(overrides, configure, tmp_path):
    train_on_two_ranks(TINY, *overrides)
    assert saved(tmp_path / "out", 5)["config"]["optim.lr"] == pytest.approx(0.016 * math.sqrt(4 / 1024))
    train(*configure("optim.epochs=4"))
    assert saved(tmp_path / "out", 7)["optimizer"]["state"][0]["step"] == 8


def test_a_term_that_is_not_finite_stops_before_any_update(configure):
    trainer = Trainer(*configure())
    trainer.model.student["ibot_head"].last_layer.weight.data[0] = math.nan
    before = trainer.model.student["backbone"].cls_token.clone()
    with pytest.raises(FloatingPointError, match="ibot_loss is nan at step 3"):
        trainer.step(3, trainer.model.batches()[3])
    assert torch.equal(trainer.model.student["backbone"].cls_token, before)


@pytest.mark.parametrize(
    "more",
    [
        ["train.batch_size_per_gpu=1", "crops.local_crops_number=0", "ibot.separate_head=false"],
        ["train.precision=bf16", "student.ffn_layer=swiglu", "student.num_register_tokens=0"],
        ["ibot.mask_sample_probability=0", "boundary.min_votes=9999", "train.centering=sinkhorn_knopp"],
    ],
)
def test_every_parameter_gets_a_gradient(configure, more):
    trainer = Trainer(*configure(*more))
    assert math.isfinite(trainer.step(0, trainer.model.batches()[0])["total_loss"])
    assert all(parameter.grad.isfinite().all() for parameter in trainer.model.student.parameters())


def test_last_layers_wait_and_the_teacher_follows(configure):
    trainer = Trainer(*configure())
    before = {name: value.clone() for name, value in trainer.model.student.state_dict().items()}
    momentum = trainer.step(1, trainer.model.batches()[1])["mom"]
    after = trainer.model.student.state_dict()
    assert {name for name in after if torch.equal(after[name], before[name])} == {
        f"{head}_head.last_layer.weight" for head in ("dino", "ibot", "boundary")
    }
    expected = {name: momentum * before[name] + (1 - momentum) * after[name] for name in after}
    torch.testing.assert_close(dict(trainer.model.teacher.state_dict()), expected, rtol=0, atol=2e-7)


def test_the_docs_example_loads_the_exported_backbone(configure, tmp_path, monkeypatch):
    train(*configure("optim.epochs=1"))
    monkeypatch.chdir(tmp_path / "out/eval/training_1")
    names = {}
    exec(snippet("pretraining.md", "## Use the backbone"), names)
    assert names["patch_tokens"].shape == (1, 256, 192)
