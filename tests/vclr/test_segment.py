"""Trained weights with no host: the Python API, `vclr segment`, self-labels and the robustness studies."""

import collections

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO

from benchmarks.stand_ins import write_detector
from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.images import read_image, write_image
from shapefirst.pickles import read_checkpoint
from shapefirst.weights import save_weights
from tests.helpers import run, snippet
from vclr.data import rle
from vclr.evaluation.distortions import DISTORTIONS, distort
from vclr.evaluation.robustness import perturbed
from vclr.model.backbones import SwinBackbone
from vclr.model.denoising import ContrastiveDenoising
from vclr.segmenter import Segmenter
from vclr.structures import Targets
from vclr.weights.files import read_weights
from vclr.weights.portable import BOX_INPUT, Portable, fill


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_detector(tmp_path_factory.mktemp("weights") / "vclr.safetensors")


def test_the_docs_three_lines_import_no_host(weights, tmp_path):
    (tmp_path / "vclr.safetensors").symlink_to(weights)
    write_image(tmp_path / "photo.jpg", Image.effect_noise((50, 30), 60))
    program = f"import os, sys; os.chdir({str(tmp_path)!r})\n{snippet('vclr-use.md', '## From Python')}"
    program += "assert found.masks.shape[1:] == (30, 50) and len(found.boxes) == len(found.scores) > 0\n"
    program += "assert not {'mmdet', 'mmcv', 'mmengine', 'detectron2', 'detrex'} & set(sys.modules)"
    run("python", "-c", program)


def test_files_images_and_arrays_agree_at_any_size(weights, scenes):
    segmenter, path = Segmenter(weights), scenes / "val/0000.png"
    inputs = (path, str(path), read_image(path).convert("RGBA"), np.asarray(read_image(path)))
    first, *others = map(segmenter, inputs)
    assert all(torch.equal(first.masks, other.masks) for other in others)
    for size in ((1, 1), (300, 2), (7, 900)):
        assert segmenter(Image.new("RGB", size)).masks.shape[1:] == size[::-1]
    with pytest.raises(InputError, match="uint8 RGB"):
        segmenter(np.zeros((8, 8, 3)))


def test_segment_writes_overlays_and_results_that_pycocotools_loads(weights, scenes, tmp_path):
    arguments = (
        "segment",
        scenes / "val",
        "--weights",
        weights,
        "--out",
        tmp_path,
        "--top",
        5,
        "--draw-score",
        0,
    )
    run("vclr", *arguments)
    results = COCO(scenes / "val.json").loadRes(str(tmp_path / "results.json"))
    expected = Segmenter(weights)(scenes / "val/0001.png")[:5]
    assert torch.equal(
        torch.stack([rle.decode(item["segmentation"], 64, 64) for item in results.imgToAnns[1]]),
        expected.masks,
    )
    assert [item["bbox"][0] + item["bbox"][2] for item in results.imgToAnns[1]] == pytest.approx(
        expected.boxes[:, 2].tolist()
    )
    assert np.asarray(read_image(tmp_path / "0001.png.masks.jpg")).std(2).max() > 20  # colour on grey
    assert "pass --overwrite" in run("vclr", *arguments, fails=True)


def test_self_labels_over_two_ranks_are_the_models_masks(weights, scenes, tmp_path):
    options = "--weights", weights, "--min-score", 0, "--top", 2, "--out", tmp_path / "labels.json"
    assert "4 new images" in run(
        "torchrun", "--standalone", "--nproc-per-node", 2, "-m", "vclr", "propose", scenes / "train", *options
    )
    labels, segmenter = COCO(tmp_path / "labels.json"), Segmenter(weights)
    assert list(tmp_path.iterdir()) == [tmp_path / "labels.json"] and len(labels.imgs) == 4
    for image_id, image in labels.imgs.items():
        expected = segmenter(scenes / "train" / image["file_name"]).scores[:2].tolist()
        assert [item["score"] for item in labels.imgToAnns[image_id]] == pytest.approx(expected, abs=1e-4)


def test_robustness_writes_its_figures_and_plots(weights, scenes, tmp_path):
    run(
        "vclr",
        "robustness",
        scenes / "val.json",
        scenes / "val",
        "--weights",
        weights,
        "--known",
        "red metal",
        "--noise",
        "0,10",
        "--out",
        tmp_path,
    )
    study = read_json(tmp_path / "robustness.json")["models"]["vclr"]
    assert study["noise"]["0.0"] == study["clean"] != study["noise"]["10.0"]
    assert sum(study["clean"]["histogram"]) == 100 and study["distortions"].keys() == DISTORTIONS.keys()
    assert all(test["mean_score"] != study["clean"]["mean_score"] for test in study["distortions"].values())
    assert all(read_image(tmp_path / name).width > 500 for name in ("parameter_noise.png", "distortions.png"))


def test_parameter_noise_has_its_deviation_and_is_taken_out_exactly():
    layer = torch.nn.Linear(200, 200)
    before = layer.weight.clone()
    with perturbed(layer, 0.01, 0):
        assert (layer.weight - before).std().item() == pytest.approx(0.01, rel=0.02)
    assert torch.equal(layer.weight, before)


def test_distortions_grow_with_severity(scenes):
    image = np.asarray(read_image(scenes / "val/0000.png"))
    for name in DISTORTIONS:
        errors = [
            np.abs(distort(image, name, severity, 0) - image.astype(float)).mean() for severity in (1, 3, 5)
        ]
        assert 0 < errors[0] < errors[1] < errors[2]
    assert distort(image, "contrast", 1, 0)[..., 0].std() == pytest.approx(
        0.4 * image[..., 0].std(), rel=0.02
    )
    assert (
        distort(np.full((99, 99, 3), 128, np.uint8), "gaussian noise", 1, 0) / 255
    ).std() == pytest.approx(0.08, rel=0.03)


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_checkpoint_gives_its_tensors_and_runs_nothing(tmp_path):
    others = [
        WritesAFile(tmp_path / "ran"),
        collections.defaultdict(list, a=[1]),
        collections.deque([1]),
        np.float64(1),
    ]
    torch.save({"model": {"a": torch.arange(3)}, "trainer": others}, tmp_path / "a.pth")
    assert read_checkpoint(tmp_path / "a.pth")["model"]["a"].tolist() == [0, 1, 2]
    assert not (tmp_path / "ran").exists()


def test_other_files_of_weights_are_refused_by_name(weights, tmp_path):
    torch.save({"model": {"a": torch.ones(1)}}, tmp_path / "other.pth")
    (tmp_path / "cut.pth").write_bytes((tmp_path / "other.pth").read_bytes()[:200])
    (tmp_path / "cut.safetensors").write_bytes(weights.read_bytes()[:5000])
    save_weights(tmp_path / "dino.safetensors", "dino-teacher", {}, {})
    messages = {
        "other.pth": "checkpoint of neither",
        "cut.pth": "not a whole PyTorch checkpoint",
        "cut.safetensors": "not a safetensors file",
        "dino.safetensors": "holds dino-teacher weights",
        "absent.pth": "no file of weights",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            Segmenter(tmp_path / name)


def test_denoising_queries_lie_near_and_far_and_see_only_their_group():
    box, mask = torch.tensor([[45.0, 45, 55, 55]]), torch.ones(1, 100, 100, dtype=torch.bool)
    targets = Targets.pack([box, box[:0]], [mask, mask[:0]], [torch.zeros(1), torch.zeros(0)], (100, 100))
    noisy = ContrastiveDenoising(4, 400, 0.2)(targets, 3)
    centres, sides = (100 * noisy.box_logits[0].sigmoid()).chunk(2, 1)
    moved = (torch.cat([centres - sides / 2, centres + sides / 2], 1) - box).abs().view(200, 2, 4)
    assert 0.95 < moved[:, 0].max() < 1.001 and 0.999 < moved[:, 1].min() < 1.95 < moved[:, 1].max() < 2.001
    assert not noisy.features[1].any() and noisy.groups == 200
    visible = torch.block_diag(*[torch.ones(2, 2)] * 200, torch.ones(3, 3)).bool()
    visible[:, -3:] = True
    assert torch.equal(noisy.hidden, ~visible)


def test_swin_starts_from_timms_weights(data):
    import timm

    name, images = "swin_tiny_patch4_window7_224.ms_in1k", torch.randn(1, 3, 448, 448)
    ours = SwinBackbone(pretrained=name, stages=[3]).eval()
    theirs = timm.create_model(
        name, pretrained=True, features_only=True, out_indices=[3], img_size=448
    ).eval()
    with torch.no_grad():
        expected = ours.norms["3"](theirs(images)[0]).permute(0, 3, 1, 2)
        torch.testing.assert_close(ours(images)["p3"], expected, atol=1e-3, rtol=1e-3)


def test_weights_fit_a_model_with_twice_the_box_sines_and_it_exports(weights):
    """MMDetection's OneDL fork builds such a model."""
    model, images = read_weights(weights), torch.randn(1, 3, 96, 96)
    wider = Portable(model.settings, model.tensors | {BOX_INPUT: torch.ones(32, 128)}).build()
    fill(wider, model.tensors, str)
    assert wider.transformer.decoder.sines == 32
    torch.testing.assert_close(
        *(one(images, [(96, 96)])[0].predictions.queries for one in (wider, model.build()))
    )
