import fcntl
import json
import math
import shutil
from pathlib import Path

import pytest
import torch

from benchmarks import eager
from dino_trainer.loop import Trainer, train
from shapefirst.errors import InputError
from shapefirst.files import read_json
from tests.dino.conftest import TINY
from tests.helpers import command, refused, run, snippet, train_on_two_ranks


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


def test_a_short_run_has_the_same_losses_without_the_fast_paths(configure, monkeypatch):
    """Plain: PyTorch's own linear layers, and both cross-entropies as one would first write them."""

    def curve():
        trainer = Trainer(*configure("optim.epochs=6"))
        return [trainer.step(step, trainer.model.batches()[step])["total_loss"] for step in range(12)]

    monkeypatch.setattr("shapefirst.layers._LEAST_WORK", 0)
    fast = curve()
    monkeypatch.setattr("shapefirst.layers._LEAST_WORK", math.inf)
    monkeypatch.setattr(
        "dinov2_boundary.forcing.soft_bin_cross_entropy",
        lambda logits, values, temperature, **_: eager.soft_bin_cross_entropy(logits, values, temperature),
    )
    monkeypatch.setattr(
        "dino_trainer.losses.prototype_cross_entropy",
        lambda *tensors, teacher_temperature, **_: eager.prototype_cross_entropy(
            *tensors[:2],
            tensors[2] * 0.07 / teacher_temperature,
            tensors[3],
            tensors[4] * 0.07 / teacher_temperature,
            tensors[5],
        ),
    )
    plain = curve()
    print(
        "largest relative difference:",
        max(abs(ours / theirs - 1) for ours, theirs in zip(fast, plain, strict=True)),
    )
    assert fast == pytest.approx(plain, rel=2e-3)


def test_stochastic_depth_skips_the_dropped_crops_and_keeps_the_mean(configure):
    block = Trainer(*configure("student.drop_path_rate=0.3")).model.student["backbone"].blocks[0]
    block.gamma_2.data.zero_()
    tokens, sizes = torch.randn(10, 5, 192), []
    block.attn.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0])))
    dropped, whole = block.train()(tokens) - tokens, block.eval()(tokens) - tokens
    kept = dropped.flatten(1).any(1)
    assert sizes == [7, 10] and kept.sum() == 7
    torch.testing.assert_close(dropped[kept], whole[kept] * 10 / 7)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_corrupt_image_is_skipped_counted_and_named_and_many_stop_the_run(
    overrides, tmp_path, caplog, workers
):
    images, arguments = tmp_path / "images", ("dino-trainer", "train", "--config-file", TINY, *overrides)
    (images / "torn.jpg").write_bytes((images / "0.jpg").read_bytes()[:900])
    command(*arguments, f"train.num_workers={workers}")
    assert caplog.text.count("skipped file 1: cannot read the image torn.jpg") == 1
    assert (
        json.loads((tmp_path / "out/training_metrics.json").read_text().splitlines()[-1])["skipped_files"] > 0
    )
    for index in range(8):
        (images / f"empty{index}.png").touch()
    refused("files could not be read", *arguments, f"train.num_workers={workers}", "optim.epochs=9")
    for path in images.iterdir():
        path.write_bytes(b"")
    refused("^error: 40 files in a row", *arguments, f"train.num_workers={workers}", "optim.epochs=9")


def test_no_run_writes_over_another_or_over_its_own_config(overrides, tmp_path, caplog):
    out, arguments = (
        tmp_path / "out",
        ("dino-trainer", "train", *overrides, "optim.epochs=1", "--config-file"),
    )
    command(*arguments, TINY)
    refused("--no-resume would replace", *arguments, TINY, "--no-resume")
    refused(r"num_register_tokens was 4 and is now 0", *arguments, TINY, "student.num_register_tokens=0")
    command(*arguments, out / "config.yaml", "optim.base_lr=0.5")
    assert "optim.base_lr was 0.016 and is now 0.5" in caplog.text
    with (out / "logs/lock").open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        assert "another run is training" in run(*arguments, TINY, fails=True)
    (out / "last_checkpoint.rank_0").unlink()
    refused("another run's exports", *arguments, TINY, "train.seed=1")
    mine = shutil.copy(TINY, tmp_path / "config.yaml")
    refused("was not written by dino-trainer", *arguments, mine, "--output-dir", tmp_path)
