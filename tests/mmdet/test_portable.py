"""Weights between MMDetection and the host-free model, with the host's own modules as the oracle."""

import copy

import pytest
import torch
from mmdet.datasets import CocoDataset, LVISV1Dataset, Objects365V1Dataset, Objects365V2Dataset
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import Config
from mmengine.runner import load_checkpoint

from shapefirst.errors import InputError
from tests.helpers import shake, snippet
from tests.mmdet.conftest import CONFIGS
from vclr.data.classes import SETS, coco_name, known_ids
from vclr.segmenter import Segmenter
from vclr.weights.files import export, read_weights


def saved(recipe, folder, **changes):
    config = Config.fromfile(CONFIGS / recipe)
    small = {"num_queries": 25, "encoder.num_layers": 1, "decoder.num_layers": 2, "backbone.init_cfg": None}
    config.merge_from_dict({f"model.{key}": value for key, value in (small | changes).items()})
    model = MODELS.build(copy.deepcopy(config.model))
    model.init_weights()
    shake(model).eval()
    torch.save({"state_dict": model.state_dict(), "meta": {"cfg": config.pretty_text}}, folder / "a.pth")
    return config, model


@torch.no_grad()
def raw(model, sizes, images):
    samples = [
        DetDataSample(metainfo=dict(img_shape=size, batch_input_shape=images.shape[2:])) for size in sizes
    ]
    return model._forward(images, samples)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("vclr_dino_r50_voc.py", {"backbone.style": "caffe", "predict_with": "student"}),
        ("vclr_deformable_detr_r50_voc.py", {"mask_head.type": "LeanMaskHead"}),
        (
            "vclr_dino_r18_scenes.py",
            {"positional_encoding.temperature": 20, "positional_encoding.offset": 0.0},
        ),
        ("paper/vclr_dino_swin_t_voc_nonvoc.py", {"mask_head.type": "LeanMaskHead"}),
    ],
)
def test_the_export_computes_what_the_host_does(recipe, changes, tmp_path):
    _, model = saved(recipe, tmp_path, **changes)
    export(tmp_path / "a.pth", tmp_path / "a.safetensors")
    detector = Segmenter(tmp_path / "a.safetensors", "cpu").detector
    sizes = [(231, 250), (170, 229)] if "swin" in recipe else [(75, 90), (50, 83)]
    images = torch.randn(2, 3, *sizes[0])
    with torch.no_grad():
        ours = detector.mask_head.last_layer(detector(images, sizes)[0])
    torch.testing.assert_close(ours, raw(model, sizes, images), atol=1e-4, rtol=1e-4)


def test_an_export_loads_back_into_the_host(tmp_path):
    config, model = saved("vclr_dino_r18_small.py", tmp_path)
    export(tmp_path / "a.pth", tmp_path / "a.safetensors")
    other, images = MODELS.build(copy.deepcopy(config.model)).eval(), torch.randn(1, 3, 64, 64)
    load_checkpoint(other, f"vclr://{tmp_path / 'a.safetensors'}", strict=True)
    torch.testing.assert_close(raw(other, [(64, 64)], images), raw(model, [(64, 64)], images), atol=0, rtol=0)
    config.model.num_queries = 26
    with pytest.raises(
        InputError, match=r"tgt_embed\.weight is \(25, 256\), where the model has \(26, 256\)"
    ):
        load_checkpoint(MODELS.build(config.model), f"vclr://{tmp_path / 'a.safetensors'}")


def test_a_model_that_needs_the_host_is_refused_by_name(tmp_path):
    saved("vclr_dino_r18_small.py", tmp_path, **{"neck.act_cfg": dict(type="ReLU", _delete_=True)})
    with pytest.raises(InputError, match=r"neck\.act_cfg is"):
        read_weights(tmp_path / "a.pth")


@pytest.mark.parametrize(
    ("dataset", "lacking"),
    [
        (CocoDataset, []),
        (LVISV1Dataset, ["hot dog"]),
        (Objects365V1Dataset, ["sports ball"]),
        (Objects365V2Dataset, ["sports ball"]),
    ],
)
def test_cocos_classes_are_found_once_among_the_hosts_class_lists(dataset, lacking):
    names = dict(enumerate(dataset.METAINFO["classes"]))
    found = [coco_name(names[index]) for index in known_ids(names, "coco")]
    assert sorted(found + lacking) == sorted(SETS["coco"])


def test_the_parts_work_alone_as_the_docs_show(scenes, monkeypatch):
    monkeypatch.chdir(scenes)
    names = {}
    exec(snippet("vclr-parts.md", "## In MMDetection"), names)
    assert names["loss"] > 0 and names["student"].queries.grad.any()
    assert names["recall"]["novel/bbox/AR@100"] == 1
