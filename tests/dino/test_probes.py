"""The probes, on backbones whose features are known, and against other implementations."""

import json
import shutil

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from dino_trainer.data.sources import open_source
from dino_trainer.evaluation import classification, video
from dino_trainer.evaluation.datasets import depth_dataset, segmentation_dataset
from dino_trainer.evaluation.dense import linear_depth, linear_segmentation, overlap_scores
from dino_trainer.evaluation.encoder import Encoder
from dino_trainer.evaluation.pca import principal_colours
from dino_trainer.evaluation.tracking import Tracker
from shapefirst.depth import depth_errors
from shapefirst.errors import InputError
from shapefirst.images import find_video_frames
from tests.dino.conftest import write_classes
from tests.dino.layouts import write_depths, write_segments, write_video
from tests.helpers import run


@pytest.fixture
def colours():
    """An encoder whose features are each 4×4 patch's mean colour."""
    encoder = object.__new__(Encoder)
    encoder.device, encoder.patch = torch.device("cpu"), 4
    encoder.network = lambda images: (images.mean((2, 3)), F.avg_pool2d(images, 4).flatten(2).mT)
    return encoder


def test_knn_weighs_neighbours_by_their_cosine():
    angles = torch.tensor([0.1, 0.45, -0.45, 0.0, 0.3])
    points = torch.stack([angles.cos(), angles.sin()], 1) * torch.tensor([1, 5, 5, 1, 1.0])[:, None]
    # At 0, exp(cos 0.1 / 0.07) outweighs two votes of exp(cos 0.45 / 0.07). At 0.3 the other class is nearer.
    results = classification.knn_accuracy(
        points[:3], torch.tensor([0, 1, 1]), points[3:], torch.tensor([0, 0])
    )
    assert (results["top1@10"], results["top5@10"]) == (0.5, 1)


def test_the_linear_grid_is_torchs_sgd(colours, tmp_path, monkeypatch):
    source, features = open_source(str(write_classes(tmp_path, 12))), torch.randn(60, 4)
    monkeypatch.setattr(classification, "class_tokens", lambda *_, **__: features)
    assert len(classification.RATES) * len(classification.DECAYS) == 30
    monkeypatch.setattr(classification, "RATES", [0.0, 2.0])
    monkeypatch.setattr(classification, "DECAYS", [0.01])
    layer, labels = torch.nn.Linear(4, 5), torch.arange(60) // 12
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(layer.parameters(), 2.0, 0.9, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    for _ in range(10):
        optimizer.zero_grad()
        F.cross_entropy(layer(features), labels).backward()
        optimizer.step()
        schedule.step()
    expected = (layer(features).argmax(1) == labels).double().mean().item()
    assert classification.linear(colours, source, source) == {
        "top1": expected,
        "lr": 2.0,
        "weight_decay": 0.01,
    }


def test_classes_come_from_folders(colours, tmp_path):
    train, val = (open_source(str(write_classes(tmp_path / name, 3, seed))) for seed, name in enumerate("ab"))
    assert (
        classification.knn(colours, train, val)["top1"]
        == classification.linear(colours, train, val)["top1"]
        == 1
    )
    with pytest.raises(InputError, match="must lie in a folder"):
        classification.knn(colours, train, open_source(str(tmp_path / "b/0")))


def test_dense_metrics_on_paper():
    assert depth_errors(np.array([1.2, 1.0]), np.array([1.0, 2.0])) == pytest.approx(
        {"rmse": 0.52**0.5, "abs_rel": 0.35, "delta1": 0.5, "mae": 0.6, "d105": 0}
    )
    assert overlap_scores(torch.tensor([[3, 1, 0], [2, 4, 0], [0, 0, 0]])) == pytest.approx(
        {"miou": (3 / 6 + 4 / 7) / 2, "pixel_accuracy": 0.7}
    )


@pytest.mark.parametrize("layout", ["nyu", "kitti", "folder"])
def test_depth_that_colour_tells_is_learnt(colours, layout, tmp_path):
    data = depth_dataset(write_depths(tmp_path, layout), layout, 5000)
    assert data.read(data.val[0][1]).max() == 6
    assert linear_depth(colours, data, width=428, steps=100)["delta1"] > 0.85


@pytest.mark.parametrize(("layout", "last"), [("ade20k", 149), ("voc", 20), ("cityscapes", 18)])
def test_classes_that_colour_tells_are_learnt(colours, layout, last, tmp_path):
    data = segmentation_dataset(write_segments(tmp_path, layout), layout)
    assert np.unique([data.read(label) for _, label in data.train])[[0, -2, -1]].tolist() == [0, last, 255]
    assert linear_segmentation(colours, data, width=256, steps=30)["miou"] > 0.9
    data.val[1][1].unlink()
    with pytest.raises(InputError, match=r"1 files for .* are missing"):
        segmentation_dataset(tmp_path, layout)


def test_j_and_f_on_paper_and_against_dilation():
    truth = np.zeros((200, 150), bool)  # the contours may be 2 pixels apart
    truth[50:100, 50:100] = True
    assert video.region_similarity(np.roll(truth, 10, 0), truth) == pytest.approx(40 / 60)
    assert (
        video.contour_accuracy(np.roll(truth, 2, 0), truth)
        == video.region_similarity(~truth & truth, ~truth & truth)
        == 1
    )
    assert video.contour_accuracy(~truth & truth, truth) == 0
    found = ndimage.gaussian_filter(truth + 6 * np.random.default_rng(0).normal(size=truth.shape), 5) > 0.5
    windows = [sliding_window_view(np.pad(mask, (0, 1), "edge"), (2, 2)) for mask in (found, truth)]
    edges = [some.any((2, 3)) & ~some.all((2, 3)) for some in windows]
    disc = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2
    shares = [ndimage.binary_dilation(b, disc)[a].mean() for a, b in (edges, edges[::-1])]
    assert video.contour_accuracy(found, truth) == pytest.approx(2 / (1 / shares[0] + 1 / shares[1]))


@pytest.mark.parametrize(("folder", "late"), [("480p/clip", 0), ("clip", 5)])
def test_masks_follow_their_colours_also_when_an_object_enters_late(colours, folder, late, tmp_path):
    assert [path.stem for path in find_video_frames(write_video(tmp_path, folder, late) / "JPEGImages")][
        8:11
    ] == [
        "8",
        "9",
        "10",
    ]
    assert video.video_segmentation(colours, tmp_path, 256)["J&F"] > 0.9


def test_the_first_component_becomes_red():
    tokens = 0.01 * torch.randn(8, 8, 6)
    tokens[:3, :, 4] += 5
    assert torch.equal(principal_colours(tokens)[..., 0] > 128, tokens[..., 4] > 1)


def test_a_query_follows_a_change_keeps_to_boundaries_and_is_found_again():
    def frame(*placed):
        tokens = torch.tensor([0.0, 0, 1]).repeat(20, 20, 1)
        for row, column, angle in placed:
            tokens[row, column] = torch.tensor([np.cos(angle), np.sin(angle), 0])
        return tokens

    boundary = (torch.arange(20) != 3).expand(20, -1)
    tracker, path = Tracker(frame((2, 2, 0)), torch.tensor([[2, 2]])), []
    for tokens in (
        frame((4, 4, 0.8), (2, 3, 0), (15, 15, 0)),
        frame((5, 6, 1.3)),
        frame(),
        frame((18, 1, 0)),
    ):
        tracker.advance(tokens, boundary)
        path += tracker.places.tolist()
    assert path == [[4, 4], [5, 6], [5, 6], [18, 1]]


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_any_model_of_timm_is_an_encoder(name):
    encoder = Encoder(name, untrained=True)
    classes, patches = encoder(encoder.shorter(Image.new("RGB", (300, 200)), 256)[None])
    assert patches.shape == (1, 256 // encoder.patch, 384 // encoder.patch, classes.shape[1])


def probe(*arguments):
    return json.loads(run("dino-trainer", "eval", *arguments).splitlines()[-1])


def test_the_commands_run_on_a_runs_folder(teacher, tmp_path):
    weights, classes = ("--weights", teacher), write_classes(tmp_path / "classes", 2)
    assert probe("linear", *weights, "--train", classes, "--val", classes, "--size", 32)["top1"] == 1
    assert (
        probe("depth", write_depths(tmp_path / "d", "nyu"), *weights, "--layout", "nyu", "--steps", 50)[
            "rmse"
        ]
        < 1.5
    )
    voc = write_segments(tmp_path / "s", "voc")
    assert probe("segmentation", voc, *weights, "--layout", "voc", "--width", 96, "--steps", 50)["miou"] > 0.7
    assert probe("pca", classes / "0", *weights, "--size", 64, "--out", tmp_path / "pca") == {"pictures": 2}
    assert Image.open(tmp_path / "pca/0.png.pca.png").size == (192, 96)
    frames = write_video(tmp_path, "clip", 0) / "JPEGImages/clip"
    points = probe(
        "track", frames, *weights, "--size", 128, "--point", "20,10", "--out", tmp_path / "track.gif"
    )["points"]
    assert Image.open(tmp_path / "track.gif").n_frames == len(points) == 12


def test_dinov2_is_far_above_its_untrained_self_on_real_data(data, tmp_path):
    """On a part of the data and at a small size. The figures for all of it are a benchmark."""
    for split, count in (("train", 8), ("val", 4)):
        for folder in (data / "imagenette" / split).iterdir():
            (tmp_path / split / folder.name).mkdir(parents=True)
            for photo in sorted(folder.iterdir())[:count]:
                shutil.copy(photo, tmp_path / split / folder.name)
    for kind in ("JPEGImages", "Annotations"):
        (tmp_path / kind / "car").mkdir(parents=True)
        for file in find_video_frames(data / "davis2016" / kind / "480p/car-shadow")[::6]:
            shutil.copy(file, tmp_path / kind / "car")
    name, folders = "vit_small_patch14_dinov2.lvd142m", (tmp_path / "train", tmp_path / "val")
    assert (
        probe("knn", "--weights", name, "--train", folders[0], "--val", folders[1], "--size", 128)["top1"]
        >= 0.9
    )
    assert probe("video", tmp_path, "--weights", name, "--size", 320)["J&F"] >= 0.6
    assert (
        classification.knn(Encoder(name, untrained=True), *map(open_source, map(str, folders)), 128)["top1"]
        < 0.4
    )
