import math

import pytest
import torch

from dino_trainer.backbone import Backbone
from dino_trainer.config import load_config
from dino_trainer.loop import Trainer
from dino_trainer.schedules import schedule_at
from shapefirst.errors import InputError
from tests.dino.conftest import TINY


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optim.base_lrr=1", "optim.base_lrr is not a known key; did you mean optim.base_lr"),
        ("boundary.min_segmnts=1", "did you mean boundary.min_segments"),
        ("plugins=[]", "is its plugin listed under plugins"),
        ("plugins=[nowhere]", "nowhere is not a module with a register function"),
        ("plugins=dinov2_boundary", "plugins must be a list"),
        ("crops.global_crops_size=[256,128]", "crops.global_crops_size must be a value like 224"),
        ("crops.global_crops_size=250", r"crops.global_crops_size \(250\) is no multiple"),
        ("train.batch_size_per_gpu=0", "must be above 0"),
        ("ibot.mask_ratio_min_max=[0.5,0.1]", "the least first"),
        ("train.centering=none", "must be one of centering, sinkhorn_knopp"),
        ("student.proj_bias=false", "is not supported"),
        ("student.pretrained_weights=a.pth", "a.pth does not exist"),
        ("distillation.enabled=true", "needs a teacher in distillation.checkpoint_path"),
        ("optim.epochs", "has the form key=value"),
    ],
)
def test_mistakes_name_their_key(override, message):
    with pytest.raises(InputError, match=message):
        load_config(TINY, [override])


def test_keys_without_effect_are_named(caplog):
    load_config(None, ["student.block_chunks=4", "compute_precision.grad_scaler=false"])
    assert "no effect here: compute_precision, student.block_chunks" in caplog.text


def test_the_papers_recipe_has_the_papers_schedules():
    config, _ = load_config(TINY.with_name("vitl16_boundary.yaml"), ["train.batch_size_per_gpu=3072"])
    first, warm, half, last = (schedule_at(config, step) for step in (0, 12_500, 150_000, 299_999))
    assert (first.lr, first.wd, first.mom, first.teacher_temp) == pytest.approx((0, 0.04, 0.994, 0.04))
    assert warm.lr == warm.last_layer_lr == pytest.approx(0.004 * math.sqrt(3))
    assert (half.wd, half.mom) == pytest.approx((0.12, 0.997))
    assert (last.lr, last.wd, last.mom) == pytest.approx((1e-6, 0.2, 1))
    assert schedule_at(config, 29_999).teacher_temp == pytest.approx(0.07)
    assert schedule_at(config, 1249).last_layer_lr == 0 < schedule_at(config, 1249).lr


RECIPES = [path for path in sorted(TINY.parent.rglob("*.yaml")) if path.parent.name != "stages"]


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_takes_a_step_when_it_is_made_small(recipe, overrides):
    small = [item for item in overrides if "baseline" not in recipe.stem or not item.startswith("boundary")]
    small += [
        "student.pretrained_weights=''",
        "student.patch_size=16",
        "train.compile=false",
        "train.precision=fp32",
    ]
    small += [f"{head}.head_{key}=32" for head in ("dino", "ibot") for key in ("n_prototypes", "hidden_dim")]
    small += ["distillation.enabled=false", "crops.gram_teacher_crops_size=96", "crops.local_crops_number=1"]
    trainer = Trainer(*load_config(recipe, small))
    values = trainer.step(0, trainer.model.batches()[0])
    assert ("gram_loss" in values) == ("gram" in recipe.stem)
    assert (values.get("boundary_loss", 0) > 0) == (
        "baseline" not in recipe.stem and recipe.stem != "semantic"
    )


def test_the_giant_has_the_papers_size():
    with torch.device("meta"):
        backbone = Backbone(load_config(TINY.with_name("vitg16_highres.yaml"))[0].student)
    assert sum(parameter.numel() for parameter in backbone.parameters()) == pytest.approx(1.1e9, rel=0.05)


def test_a_file_builds_on_its_neighbours_and_on_shipped_recipes(tmp_path):
    (tmp_path / "site.yaml").write_text("train: {num_workers: 3, seed: 1}")
    (tmp_path / "run.yaml").write_text("base: [tiny_boundary.yaml, site.yaml]\ntrain: {seed: 2}")
    config, _ = load_config(tmp_path / "run.yaml")
    assert (config.student.depth, config.train.num_workers, config.train.seed) == (4, 3, 2)
    for base, message in (("run.yaml", "is its own base"), ("none.yaml", "neither a file nor a shipped")):
        (tmp_path / "site.yaml").write_text(f"base: {base}")
        with pytest.raises(InputError, match=message):
            load_config(tmp_path / "run.yaml")
