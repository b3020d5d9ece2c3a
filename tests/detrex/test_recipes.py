"""Every recipe of the paper and of the release, on stand-ins for its datasets."""

from pathlib import Path

import pytest
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.evaluation import inference_on_dataset

from tests.datasets import expected_method
from tests.detrex.conftest import CONFIGS, optimizer_of


@pytest.mark.recipes
@pytest.mark.parametrize(
    "path", sorted(CONFIGS.glob("*/*.py")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_a_recipe_is_its_row_and_takes_a_step(path, every_dataset, monkeypatch):
    for name, value in every_dataset.items():
        monkeypatch.setenv(name, str(value))
    config = LazyConfig.load(str(path))
    train, settings = config.dataloader.train, config.model
    settings.transformer.update(queries=20, encoder_layers=1, decoder_layers=1)
    settings.update(mask_head="lean", test_size=[64, 64])
    settings.criterion.points.count = 64
    if "pretrained" in settings.backbone:
        settings.backbone.pretrained = None
    train.mapper.update(augmentation=[], augmentation_with_crop=None)
    train.update(total_batch_size=1, num_workers=0)
    config.dataloader.test.num_workers = 0
    model = instantiate(settings)
    assert expected_method(path) == (
        [Path(view).name for view in train.dataset.views],
        train.dataset.proposal_file and Path(train.dataset.proposal_file).stem,
        model.sim_layers,
        model.criterion.matcher.pair_iou,
        model.augment is not None,
    )
    assert ("deformable" in path.stem) == (model.student.transformer.variant == "deformable")
    assert instantiate(config.lr_multiplier)(0.9) == (1 if "clevr" in path.stem else 0.1)

    optimizer, before = optimizer_of(config, model), model.student.mask_head.norm.bias.clone()
    loss = sum(model(next(iter(instantiate(train)))).values())
    loss.backward()
    optimizer.step()
    assert loss.isfinite() and not torch.equal(model.student.mask_head.norm.bias, before)

    recall = inference_on_dataset(
        model, *(instantiate(config.dataloader[key]) for key in ("test", "evaluator"))
    )
    assert "bbox/AR@100" in recall["novel"]
    assert ("segm/AR@100" in recall["novel"]) == ("objects365" not in path.stem)
