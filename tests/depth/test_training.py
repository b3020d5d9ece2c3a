import json
import math
import shutil

import numpy as np
import pytest
import torch

from depth_mdm.completer import Completer
from depth_mdm.evaluation import evaluate
from depth_mdm.frames import find_frames
from depth_mdm.weights import read_model
from dino_trainer.backbone import Backbone
from dino_trainer.checkpoints import Checkpoint
from dino_trainer.config import load_config
from dino_trainer.loop import Trainer, train
from shapefirst.depth import as_depth, write_depth
from tests.depth.conftest import TINY
from tests.helpers import lacking_gradients, train_on_two_ranks


def with_truth(frames, root, blank=()):
    shutil.copytree(shutil.copytree(frames, root) / "depth", root / "depth_gt")
    for file in (file for pattern in blank for file in root.glob(pattern)):
        write_depth(file, as_depth(np.zeros((96, 96))))
    return f"train.dataset_path={root}"


def test_without_ground_truth_it_learns_from_hidden_sensor_pixels(configure, frames, tmp_path):
    paper = (
        "mdm.mask_ratio_min_max=[0.6,0.9]",
        "mdm.grid=[6,6]",
        *(f"mdm.{name}_probability=0" for name in ("block", "sparse", "no_depth")),
    )
    batch = Trainer(*configure(*paper)).model.batches()[0]
    shares = 1 - batch["visible"].float().mean((1, 2))
    assert ((shares >= 0.58) & (shares <= 0.92)).all() and torch.equal(batch["metres"], batch["target"])
    assert torch.equal(batch["weight"], torch.where(batch["visible"], 0.1, 1.0))
    assert (
        Trainer(*configure(*paper, with_truth(frames, tmp_path / "gt")))
        .model.batches()[0]["weight"]
        .eq(1)
        .all()
    )


def test_the_loss_is_l1_on_valid_ground_truth(configure):
    trainer = Trainer(*configure("mdm.anchored=false"))  # which starts at zero everywhere
    batch = trainer.model.batches()[0]
    batch["target"][0], batch["target"][1], batch["weight"][:] = 3.0, 0.5, 1
    batch["target"][0, :20], batch["weight"][0, :20] = 99, 0
    assert trainer.step(0, batch)["depth_loss"] == pytest.approx((3 + 0.5) / 2)


@pytest.mark.parametrize("anchored", [False, True])
@pytest.mark.parametrize("blank", ["depth/*", "depth_gt/*", "depth*/*"])
def test_no_valid_depth_and_no_valid_truth_give_finite_results(configure, frames, tmp_path, anchored, blank):
    trainer = Trainer(*configure(with_truth(frames, tmp_path / "gt", [blank]), f"mdm.anchored={anchored}"))
    values = trainer.step(1, trainer.model.batches()[1])
    assert math.isfinite(values["total_loss"]) and (values["depth_loss"] > 0) == (blank == "depth/*")
    assert lacking_gradients(trainer.model) == []


@pytest.mark.parametrize("fsdp", [False, True])
def test_two_ranks_train_and_resume(overrides, configure, frames, tmp_path, fsdp):
    more = (
        f"train.fsdp={fsdp}",
        with_truth(frames, tmp_path / "gt", ["depth/[012].png"]),
        "checkpointing.period=2",
    )
    half = ("train.precision=bf16", "train.activation_checkpointing=true") * fsdp
    train_on_two_ranks(TINY, *overrides, *more, *half)
    whole = read_model(str(tmp_path / "out"))[1]
    (tmp_path / "out/last_checkpoint.rank_0").write_text("ckpt/1" if fsdp else "model_0000001.rank_0.pth")
    shutil.rmtree(tmp_path / "out/eval")
    assert "2 of 4 steps are done" in train_on_two_ranks(TINY, *overrides, *more, *half)
    torch.testing.assert_close(read_model(str(tmp_path / "out"))[1], whole, rtol=0, atol=0)
    train(*configure("optim.epochs=3"))
    assert Checkpoint(tmp_path / "out/model_0000005.rank_0.pth").step == 5


@pytest.mark.parametrize("recipe", ["vits", "vitl", "vitg"])
@pytest.mark.parametrize(("patch", "positions"), [(14, "learned"), (16, "rope")])
def test_one_value_chooses_the_encoder(recipe, patch, positions, overrides, configure, tmp_path):
    source = Backbone(configure(f"student.patch_size={patch}", f"student.positions={positions}")[0].student)
    torch.save(source.state_dict(), tmp_path / "model.pt")
    trainer = Trainer(
        *load_config(
            TINY.with_stem(recipe), [*overrides, f"student.pretrained_weights={tmp_path / 'model.pt'}"]
        )
    )
    assert torch.equal(
        trainer.model.student["backbone"].blocks[1].attn.qkv.weight.cpu(), source.blocks[1].attn.qkv.weight
    )
    batch = trainer.model.batches()[0]
    assert batch["images"].shape[2:] == (3 * patch, 4 * patch) and trainer.step(0, batch)["depth_loss"] > 0
    assert {group["lr_scale"] for group in trainer.optimizer.param_groups} == {0.1, 1}


def test_fine_tuning_starts_from_a_whole_model_and_keeps_its_path_private(weights, overrides, tmp_path):
    config = load_config(TINY.with_stem("finetune"), [*overrides, f"mdm.pretrained={weights}"])
    torch.testing.assert_close(Trainer(*config).model.cpu().exported(), read_model(str(weights))[1])
    train(*config)
    assert read_model(str(tmp_path / "out"))[0] == read_model(str(weights))[0]
    assert str(weights).encode() not in (tmp_path / "out/eval/training_3/teacher.safetensors").read_bytes()


def test_the_papers_model_learns_depth_that_is_not_anchored(configure, frames, tmp_path):
    train(*configure("mdm.anchored=false", "optim.epochs=40", "optim.warmup_epochs=5", "optim.base_lr=0.02"))
    first, *_, last = map(json.loads, (tmp_path / "out/training_metrics.json").read_text().splitlines())
    assert first["depth_loss"] > 8 and last["depth_loss"] < 2.5
    assert (
        evaluate(Completer(tmp_path / "out"), find_frames(frames))["block"]["all"]["model"]["abs_rel"] < 0.25
    )


def test_a_corrupt_frame_is_skipped_and_named(configure, frames, tmp_path, caplog):
    shutil.copytree(frames, tmp_path / "frames")
    (tmp_path / "frames/depth/2.png").write_bytes(b"\x89PNG")
    train(*configure(f"train.dataset_path={tmp_path / 'frames'}"))
    assert "skipped file 1: cannot read the depth" in caplog.text and "depth/2.png" in caplog.text
