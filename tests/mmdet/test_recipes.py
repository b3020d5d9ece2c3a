"""Every recipe of the paper and of the release, on stand-ins for its datasets."""

from pathlib import Path

import pytest
import torch
from mmdet.registry import DATASETS, METRICS, MODELS
from mmengine import Config
from mmengine.dataset import pseudo_collate
from mmengine.optim import build_optim_wrapper

from tests.datasets import expected_method
from tests.helpers import ROOT
from tests.mmdet.conftest import CONFIGS

RECIPES = sorted(CONFIGS.glob("*/*.py"))


def test_both_hosts_have_the_same_recipes():
    assert [path.relative_to(CONFIGS) for path in RECIPES] == [
        path.relative_to(ROOT / "configs/detrex") for path in sorted(ROOT.glob("configs/detrex/*/*.py"))
    ]


@pytest.mark.recipes
@pytest.mark.parametrize("path", RECIPES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_recipe_is_its_row_and_takes_a_step(path, every_dataset, monkeypatch):
    for name, value in every_dataset.items():
        monkeypatch.setenv(name, str(value))
    config = Config.fromfile(path)
    train, test, settings = config.train_dataloader.dataset, config.test_dataloader.dataset, config.model
    settings.backbone.init_cfg, settings.num_queries, settings.criterion.points = None, 20, dict(count=64)
    settings.encoder.num_layers, settings.decoder.num_layers = 1, 1
    settings.mask_head.type = "LeanMaskHead"
    del train.pipeline[4], test.pipeline[1]  # the resizing
    test.pipeline.insert(1, dict(type="Resize", scale=(64, 64), keep_ratio=True))
    model = MODELS.build(settings)
    assert expected_method(path) == (
        [Path(view).name for view in train.views],
        train.proposal_file and Path(train.proposal_file).stem,
        model.sim_layers,
        model.criterion.matcher.pair_iou,
        model.data_preprocessor.augment is not None,
    )
    assert ("deformable" in path.stem) == (settings.detector == "DeformableDETR")

    model.init_weights()
    model.update_teacher(0)
    samples, before = DATASETS.build(train), model.student.mask_head.norm.bias.clone()
    losses = model.train().train_step(
        pseudo_collate([samples[0]]), build_optim_wrapper(model, config.optim_wrapper)
    )
    assert losses["loss"].isfinite() and not torch.equal(model.student.mask_head.norm.bias, before)

    metric = METRICS.build(config.test_evaluator)
    with torch.no_grad():
        found = model.eval().test_step(pseudo_collate([DATASETS.build(test)[0]]))
    metric.process(None, [sample.to_dict() for sample in found])
    recall = metric.evaluate(1)
    assert "novel/bbox/AR@100" in recall
    assert ("novel/segm/AR@100" in recall) == ("objects365" not in path.stem)
