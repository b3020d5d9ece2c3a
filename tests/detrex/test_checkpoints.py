"""The host's own checkpointer, and the way from its files to the host-free model."""

import pickle

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import LazyCall as L
from detectron2.config import LazyConfig, instantiate
from detectron2.modeling.backbone import ResNet

from shapefirst.errors import InputError
from tests.detrex.conftest import CONFIGS, batch, losses_of, optimizer_of
from tests.helpers import shake
from vclr.model.backbones import SwinBackbone
from vclr.segmenter import Segmenter
from vclr.weights.files import export, read_weights


def on_resnet(config, depth=18, **options):
    config.model.backbone = LazyConfig.load(str(CONFIGS / "vclr_dino_r50_voc.py")).model.backbone
    config.model.backbone.stages = L(ResNet.make_default_stages)(depth=depth, norm="FrozenBN", **options)
    config.model.neck.channels = [128, 256, 512] if depth == 18 else [512, 1024, 2048]
    return config


def test_student_and_teacher_are_restored_exactly(config, tmp_path):
    def start():
        model = instantiate(config.model)
        return model, DetectionCheckpointer(model, str(tmp_path), optimizer=optimizer_of(config, model))

    def train(model, checkpointer):
        for _ in range(2):
            checkpointer.checkpointables["optimizer"].zero_grad()
            sum(losses_of(model, data).values()).backward()
            checkpointer.checkpointables["optimizer"].step()

    data, first, second = batch(config), start(), start()
    train(*first)
    first[1].save("two")
    second[1].resume_or_load("")
    assert torch.load(tmp_path / "two.pth", weights_only=True).keys() == {"model", "optimizer"}
    assert not torch.equal(second[0].teacher.mask_head.norm.bias, second[0].student.mask_head.norm.bias)
    torch.testing.assert_close(second[0].state_dict(), first[0].state_dict(), atol=0, rtol=0)
    train(*first), train(*second)
    torch.testing.assert_close(second[0].state_dict(), first[0].state_dict(), atol=1e-6, rtol=0)


def test_a_backbone_of_the_model_zoo_starts_both_branches(config, tmp_path):
    model = instantiate(on_resnet(config).model)
    weights = {
        key: value.numpy() for key, value in shake(instantiate(config.model.backbone)).state_dict().items()
    }
    (tmp_path / "R-18.pkl").write_bytes(
        pickle.dumps({"model": weights, "__author__": "x", "matching_heuristics": True})
    )
    DetectionCheckpointer(model).load(str(tmp_path / "R-18.pkl"))
    for branch in (model.student, model.teacher):
        torch.testing.assert_close(
            branch.backbone.state_dict(),
            {key: torch.tensor(value) for key, value in weights.items()},
            atol=0,
            rtol=0,
        )


@pytest.mark.parametrize("kind", ["timm", "resnet18", "caffe50", "swin"])
def test_the_export_finds_what_the_hosts_pipeline_does(config, kind, scenes, tmp_path):
    config.model.test_size = [80, 100]
    if kind == "resnet18":
        on_resnet(config).model.update(predict_with="student", mask_head="wide", pixel_mean=[100, 110, 120])
    elif kind == "caffe50":
        on_resnet(config, 50, stride_in_1x1=True).model.update(denoising_queries=0, temperature=20)
        config.model.transformer.variant = "deformable"
    elif kind == "swin":
        config.model.backbone = L(SwinBackbone)(dim=32, depths=[2, 2, 2], heads=[1, 2, 4], stages=[0, 1, 2])
        config.model.neck.channels = [32, 64, 128]
    model = shake(instantiate(config.model)).eval()
    DetectionCheckpointer(model, str(tmp_path)).save("a")
    export(tmp_path / "a.pth", tmp_path / "a.safetensors")
    with torch.no_grad():
        hosted = model(next(iter(instantiate(config.dataloader.test))))[0]["instances"]
    alone = Segmenter(tmp_path / "a.safetensors", "cpu")(scenes / "val/0000.png")
    assert len(alone) > 3
    torch.testing.assert_close(
        (alone.boxes, alone.scores), (hosted.pred_boxes.tensor, hosted.scores), atol=1e-3, rtol=0
    )
    assert (alone.masks != hosted.pred_masks).float().mean() < 1e-4

    config.model.weights = str(tmp_path / "a.safetensors")
    again = instantiate(config.model).teacher
    torch.testing.assert_close(
        again.transformer.state_dict(),
        getattr(model, model.predict_with).transformer.state_dict(),
        atol=0,
        rtol=0,
    )


def test_a_model_that_needs_the_host_saves_but_does_not_export(config, tmp_path):
    DetectionCheckpointer(instantiate(on_resnet(config, 50, dilation=2).model), str(tmp_path)).save("a")
    with pytest.raises(InputError, match="cannot run without its host: its backbone, a ResNet, is no plain"):
        read_weights(tmp_path / "a.pth")


def test_the_authors_checkpoint_is_not_loaded_silently_wrong(config, tmp_path):
    torch.save({"model": {"post_layernorm.weight": torch.ones(1024)}}, tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"model\.weights=FILE"):
        DetectionCheckpointer(instantiate(config.model)).load(str(tmp_path / "a.pth"))


def test_the_authors_layout_loads_with_its_ema_state_first(config, tmp_path):
    """Their names, written out by hand. `tests/hosts/test_authors.py` runs their own model."""
    on_resnet(config).model.update(mask_head="wide", denoising_queries=0)
    config.model.transformer.update(dim=64, heads=8)
    config.model.neck.groups = 32
    source = shake(instantiate(config.model)).student
    state = {key: value for key, value in source.state_dict().items() if not key.startswith("mask_head.")}
    state |= source.mask_head.residual.state_dict(prefix="mapping_fpn_features_for_seg.")
    state |= source.mask_head.norm.state_dict(prefix="post_layernorm.") | {
        "label_enc.weight": torch.ones(1, 64)
    }
    for layer, stacked in enumerate(source.mask_head.prototypes[::2]):
        for theirs, ours in ((0, 1), (1, 2), (2, 0)):
            name = f"transformer.decoder.mask_embed.{theirs}.layers.{layer}"
            state |= {f"{name}.weight": stacked.weight[ours].T, f"{name}.bias": stacked.bias[ours, 0]}
    stale = {key: value * 0 for key, value in state.items()}
    for saved in ({"model": stale, "ema_state": state, "trainer": config.optimizer}, {"model": state}, state):
        torch.save(saved, tmp_path / "a.pth")
        config.model.weights = str(tmp_path / "a.pth")
        torch.testing.assert_close(
            instantiate(config.model).teacher.state_dict(), source.state_dict(), atol=0, rtol=0
        )
    assert len(Segmenter(tmp_path / "a.pth", size=(64, 64))(np.zeros((64, 64, 3), np.uint8))) > 0
