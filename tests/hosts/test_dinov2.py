"""Our trainer's parts against a DINOv2 checkout's own, named by DINOV2_ROOT."""

import os
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from torch.nn import functional as F

from dino_trainer.config import load_config
from dino_trainer.heads import Scores
from dino_trainer.keys import flatten
from dino_trainer.losses import Centering, SinkhornKnopp, dino_losses, ibot_loss, koleo_loss, teacher_labels
from dino_trainer.optimizer import build_optimizer
from dino_trainer.pretrained import read_pretrained
from dino_trainer.schedules import schedule_at
from tests.helpers import shake

pytestmark = pytest.mark.hosts


@pytest.fixture(autouse=True)
def root(monkeypatch):
    root = Path(os.environ.get("DINOV2_ROOT", "missing"))
    assert (root / "dinov2" / "loss").is_dir(), "DINOV2_ROOT must name a checkout of facebookresearch/dinov2"
    monkeypatch.syspath_prepend(root)
    return root


def test_defaults_are_equal_and_its_recipes_load(root):
    path = root / "dinov2/configs/ssl_default_config.yaml"
    theirs, ours = flatten(OmegaConf.load(path)), flatten(load_config(None)[0])
    assert {key for key in theirs.keys() & ours.keys() if theirs[key] != ours[key]} == {
        "train.dataset_path",
        "optim.lr",
    }
    recipes = sorted(path.parent.rglob("*.yaml"))
    for recipe in recipes:
        given, loaded = flatten(OmegaConf.load(recipe)), flatten(load_config(recipe)[0])
        assert {key for key in given.keys() & loaded.keys() if given[key] != loaded[key]} <= {"optim.lr"}
    assert len(recipes) >= 12


def test_losses_are_equal():
    losses, close = import_module("dinov2.loss"), partial(torch.testing.assert_close, rtol=0, atol=1e-5)
    theirs, ours = losses.DINOLoss(16), Centering(16)
    for _ in range(3):
        scores = Scores(*(F.normalize(torch.randn(count, 24)) for count in (8, 16)))
        logits, center = scores.logits(), ours(scores, 0.05)
        labels = teacher_labels(scores, center, 0.05)
        close(labels, theirs.softmax_center_teacher(logits, 0.05))
        theirs.update_center(logits)
    close(
        teacher_labels(scores, SinkhornKnopp()(scores, 0.05), 0.05),
        theirs.sinkhorn_knopp_teacher(logits, 0.05),
    )

    student, teacher = 0.3 * torch.randn(5, 4, 16), labels.view(2, 4, 16)
    expected = (
        2 * theirs([student[:2].flatten(0, 1)], [teacher.flip(0).flatten(0, 1)]),
        theirs(student[2:], teacher),
    )
    close(dino_losses(student, teacher), tuple(value / (2 + 3 * 2) for value in expected))
    masks = torch.tensor([[1] * 5 + [0], [0] * 6, [0, 1] * 3]).bool()
    guess = Scores(*(F.normalize(torch.randn(count, 24)).requires_grad_() for count in (8, 16)))
    results = (
        ibot_loss(guess, scores, center, 0.05, masks),
        losses.iBOTPatchLoss(16).forward_masked(guess.logits(), labels, masks),
    )
    close(*((loss, *torch.autograd.grad(loss, guess)) for loss in results))
    close(koleo_loss(logits), losses.KoLeoLoss()(logits))


@pytest.mark.parametrize(("ffn", "chunks", "registers"), [("mlp", 4, 0), ("swiglufused", 0, 4)])
def test_its_backbones_give_the_same_tokens_here(tmp_path, ffn, chunks, registers):
    build = import_module("dinov2.models.vision_transformer").vit_small
    theirs = build(14, registers, img_size=56, init_values=0.1, ffn_layer=ffn, block_chunks=chunks)
    state = {f"backbone.{name}": value for name, value in shake(theirs).eval().state_dict().items()}
    torch.save({"teacher": state}, tmp_path / "teacher_checkpoint.pth")
    ours, images, masks = (
        read_pretrained(str(tmp_path)).backbone(),
        torch.rand(2, 3, 56, 56),
        torch.rand(2, 16) < 0.3,
    )
    tokens = theirs.forward_features((images - ours.mean) / ours.std, masks)
    expected = tokens["x_norm_clstoken"], tokens["x_norm_patchtokens"]
    torch.testing.assert_close(ours(images, masks), expected, rtol=0, atol=1e-5)


def test_schedules_are_equal():
    scheduler = import_module("dinov2.utils.utils").CosineScheduler
    config, _ = load_config(None, ["train.OFFICIAL_EPOCH_LENGTH=3"])
    expected = {
        "lr": scheduler(config.optim.lr, 1e-6, 300, warmup_iters=30),
        "wd": scheduler(0.04, 0.4, 300),
        "mom": scheduler(0.992, 1, 300),
        "teacher_temp": scheduler(0.07, 0.07, 90, warmup_iters=90, start_warmup_value=0.04),
    }
    for name, values in expected.items():
        assert [getattr(schedule_at(config, step), name) for step in range(300)] == pytest.approx(
            [values[step] for step in range(300)]
        )


def test_parameter_groups_are_equal():
    grouped = import_module("dinov2.utils.param_groups").get_params_groups_with_decay
    config, registry = load_config(
        None, ["student.arch=vit_tiny", "student.depth=3", "dino.head_n_prototypes=8"]
    )
    student = registry.meta_architectures["SSLMetaArch"](config, registry).student
    groups = build_optimizer(student, config.optim).param_groups
    ours = {id(parameter): group for group in groups for parameter in group["params"]}
    for theirs in (group for part in student.values() for group in grouped(part, 0.9, 0.2)):
        group = ours[id(theirs["params"])]
        assert group["lr_scale"] == pytest.approx(theirs["lr_multiplier"]), theirs["name"]
        assert group["is_last_layer"] == theirs["is_last_layer"]
        # timm keeps the query and value biases apart, under names that DINOv2 would not take for biases.
        assert group["decays"] == (theirs["wd_multiplier"] == 1 and not theirs["name"].endswith("_bias"))
