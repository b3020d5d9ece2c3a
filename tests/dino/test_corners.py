import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter
from scipy import ndimage
from torchvision.transforms.functional import to_tensor

import shared_ops
from benchmarks.facades import draw_facades
from benchmarks.lines import share_near
from dinov2_boundary import train_corners
from dinov2_boundary.corner_vit import WEIGHTS, CornerViT, shipped_detector
from dinov2_boundary.corners import learned_corners
from dinov2_boundary.drawings import draw_scene
from dinov2_boundary.lines import LineFinder
from dinov2_boundary.sampling import sampled_segments
from dinov2_boundary.segments import find_segments
from dinov2_boundary.settings import BoundarySettings
from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.images import read_image
from shapefirst.weights import load_weights
from tests.dino.test_boundary import boxes, soft_grid
from tests.helpers import run


def test_the_shipped_detector_is_small_frozen_and_fires_on_junctions_and_ends():
    assert WEIGHTS.stat().st_size < 3e6
    assert not any(
        parameter.requires_grad for parameter in shipped_detector(torch.device("cpu")).parameters()
    )
    image = boxes((20, 30, 60, 90), size=(131, 113))
    ImageDraw.Draw(image).line((80, 20, 110, 100), "white", 2)
    corners, _ = learned_corners(to_tensor(image.filter(ImageFilter.GaussianBlur(0.7)))[:1])
    truth = torch.tensor([[19.5, 29.5], [59.5, 29.5], [19.5, 89.5], [59.5, 89.5], [80, 20], [110, 100]])
    assert torch.cdist(truth, corners[0, :6]).amin(1).max() <= 2
    assert learned_corners(torch.full((1, 16, 16), 0.5))[1].tolist() == [0]


def test_the_script_trains_a_detector_on_scenes_whose_lines_are_edges(tmp_path):
    image, lines = draw_scene(np.random.default_rng(0), 128, 6, curves=False, texture=0)
    gradient = ndimage.gaussian_gradient_magnitude(image.astype(float).mean(2), 1)
    x, y = ((lines[:, :2] + lines[:, 2:]) / 2).round().astype(int).clip(0, 127).T
    assert np.median(gradient[y, x]) > 10 * np.median(gradient)
    train_corners.train(tmp_path / "corners.safetensors", scenes=4, steps=20, batch=2)
    arguments, tensors = load_weights(tmp_path / "corners.safetensors", "corner-vit")
    assert (arguments, tensors.keys()) == (
        load_weights(WEIGHTS, "corner-vit")[0],
        CornerViT().state_dict().keys(),
    )


def test_shipped_corners_beat_shi_tomasis_and_their_segments_lie_on_labelled_lines(data):
    finders = LineFinder(), LineFinder(corners="shi_tomasi")
    records = read_json(data / "lines/lines.json")[::4]
    images = [read_image(data / "lines/images" / record["file_name"]) for record in records]
    ours, plain = ([finder.lines(image, finder(image)) for image in images] for finder in finders)
    assert np.median(list(map(len, ours))) >= 1.5 * np.median(list(map(len, plain)))
    assert share_near(ours, [record["lines"] for record in records]) >= 0.85


def test_a_field_can_be_its_own_evidence():
    images, settings = to_tensor(soft_grid())[None], BoundarySettings(evidence="field")
    line = torch.tensor([[[31.5, 31.5, 95.5, 31.5]]])  # one of the board's six
    field, support, _ = shared_ops.render_field(settings.to_field(line), torch.tensor([1]), (64, 64), tile=8)
    found = find_segments(torch.where(support[..., None], field, torch.rand_like(field)), images, settings)
    lines = found.lines[0, : found.counts[0]].numpy()
    assert share_near([line.numpy()], [lines]) == 1 and abs(lines[:, 1::2] - 31.5).max() < 12
    with pytest.raises(InputError, match="an untrained field is no evidence"):
        LineFinder(evidence="field")


def test_guidance_completes_what_a_random_field_leaves_in_pieces(tmp_path):
    image, lines = draw_facades(np.random.default_rng(0), 128)
    _, rows = sampled_segments(Image.fromarray(image).convert("L"))
    guided, random = (share_near([lines], [row[2].numpy()], 1) for row in rows)
    assert guided > 1.5 * random > 0
    Image.fromarray(image).save(tmp_path / "wall.png")
    run("dinov2-boundary", "sample", tmp_path / "wall.png", "--size", 64, "--out", tmp_path / "draws.png")
    assert read_image(tmp_path / "draws.png").size == (5 * 64, 2 * 64)
