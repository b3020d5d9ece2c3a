"""Gram anchoring, high resolution and distillation, and what each starts from."""

import json

import pytest
import torch

from dino_trainer.checkpoints import Checkpoint, load_teacher
from dino_trainer.config import load_config
from dino_trainer.loop import Trainer, train
from dino_trainer.pretrained import read_pretrained
from dinov2_boundary.lines import LineFinder
from shapefirst.errors import InputError
from tests.dino.conftest import TINY
from tests.helpers import train_on_two_ranks


def same(module, tensors, prefix):
    return all(
        torch.equal(value.cpu(), tensors[f"{prefix}.{name}"]) for name, value in module.state_dict().items()
    )


def test_three_stages_and_distillation_chain(overrides, tmp_path):
    def stage(name, *more, two_ranks=False):
        recipe = tmp_path / f"{name}.yaml"
        recipe.write_text(
            f"base: [{TINY.name}, stages/{name}.yaml]" if name != "first" else f"base: {TINY.name}"
        )
        changes = [
            *overrides,
            "optim.epochs=2",
            "train.compile=false",
            f"train.output_dir={tmp_path / name}",
            *more,
        ]
        config, registry = load_config(recipe, changes)
        start = Trainer(config, registry).model
        if two_ranks:
            train_on_two_ranks(recipe, *changes)
        else:
            train(config, registry)
        last = json.loads((tmp_path / name / "training_metrics.json").read_text().splitlines()[-1])
        assert last["iteration"] == 3 and last["boundary_loss"] > 0
        return start, last, read_pretrained(str(tmp_path / name)).tensors

    _, _, first = stage("first", "student.arch=vit_small")
    start, last, gram = stage(
        "gram",
        "student.arch=vit_small",
        f"MODEL.WEIGHTS={tmp_path / 'first'}",
        "crops.gram_teacher_crops_size=128",
    )
    assert last["gram_loss"] > 0
    assert same(start.gram, first, "backbone") and same(
        start.teacher["boundary_head"], first, "boundary_head"
    )
    assert not same(start.student["backbone"], first, "backbone")  # it goes on from the student itself

    export = tmp_path / "gram/eval/training_3/teacher.safetensors"
    start, last, high = stage(
        "highres", "student.arch=vit_small", f"MODEL.WEIGHTS={export}", "crops.global_crops_size=128"
    )
    assert "gram_loss" not in last
    assert same(start.student["ibot_head"], gram, "ibot_head") and same(
        start.boundary_branch, gram, "boundary_branch"
    )

    start, _, small = stage("distill", f"distillation.checkpoint_path={tmp_path / 'highres'}", two_ranks=True)
    assert all(same(network, high, name) for name, network in start.frozen.items())
    assert small["backbone.cls_token"].shape[2] == 192 and small["boundary_branch.center.value"].any()
    assert not any("model.frozen." in name for name in Checkpoint(tmp_path / "distill/ckpt/3").shapes)
    assert LineFinder(64, tmp_path / "distill").backbone.embed_dim == 192
    assert str(tmp_path) not in str(load_teacher(tmp_path / "distill/eval/training_3/teacher.safetensors")[0])


def test_the_frozen_teacher_sets_every_target_and_never_moves(configure, teacher):
    plain = Trainer(*configure(f"MODEL.WEIGHTS={teacher / 'eval/training_1'}", "train.precision=fp32"))
    distilled = Trainer(
        *configure("distillation.enabled=true", f"distillation.checkpoint_path={teacher}", "train.seed=5")
    )
    batch = plain.model.batches()[0]
    inputs = batch["global_crops"].to(plain.device) / 255, batch["masks"].to(plain.device), 0.04
    ours, expected = (trainer.model.targets(*inputs) for trainer in (distilled, plain))
    torch.testing.assert_close(ours[:5], expected[:5])
    distilled.step(2, batch)
    assert same(distilled.model.frozen["backbone"], read_pretrained(str(teacher)).tensors, "backbone")


def test_a_teacher_without_heads_or_with_others_is_refused_early(configure, teacher, tmp_path):
    torch.save(read_pretrained(str(teacher)).backbone().state_dict(), tmp_path / "model.pt")
    with pytest.raises(InputError, match="has no dino_head or ibot_head or boundary_head"):
        Trainer(
            *configure("distillation.enabled=true", f"distillation.checkpoint_path={tmp_path / 'model.pt'}")
        )
    with pytest.raises(InputError, match=r"dino\.head_n_prototypes is 8, and they have 1024"):
        configure(
            "distillation.enabled=true", f"distillation.checkpoint_path={teacher}", "dino.head_n_prototypes=8"
        )


def test_the_gram_teacher_is_a_resume_folder_is_refreshed_and_is_resumed(configure, teacher, tmp_path):
    more = (
        "gram.use_loss=true",
        f"gram.ckpt={teacher}",
        "gram.update_frequency=2",
        "gram.max_updates=1",
        "train.seed=3",
    )
    trainer, followed = Trainer(*configure(*more)), []
    assert same(trainer.model.gram, read_pretrained(str(teacher)).tensors, "backbone")
    for step in range(4):
        trainer.step(step, trainer.model.batches()[step])
        followed.append(
            torch.equal(trainer.model.gram.cls_token, trainer.model.teacher["backbone"].cls_token)
        )
    assert followed == [False, True, False, False]
    train(*configure(*more))
    resumed = Trainer(*configure(*more), Checkpoint(tmp_path / "out/model_0000005.rank_0.pth"))
    torch.testing.assert_close(resumed.model.gram.state_dict(), trainer.model.gram.state_dict())


def test_forced_tokens_can_be_left_out_of_ibot_or_left_visible(configure):
    unmasked = "ibot.mask_sample_probability=0"
    for more, hidden in (("ibot.forced_tokens=false", True), ("boundary.forcing_probability=0", False)):
        trainer = Trainer(*configure(unmasked, more))
        values = trainer.step(0, trainer.model.batches()[0])
        assert values["ibot_loss"] == 0 < values["boundary_loss"]
        assert (values["masked_share"] > 0) == hidden
