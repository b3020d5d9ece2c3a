import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torchvision.transforms.functional import to_tensor

import shared_ops
from dino_trainer.loop import Trainer
from dinov2_boundary.corners import shi_tomasi
from dinov2_boundary.forcing import BoundaryForcing
from dinov2_boundary.lines import LineFinder
from dinov2_boundary.segments import find_segments
from dinov2_boundary.settings import BoundarySettings
from shapefirst.errors import InputError
from shapefirst.files import read_json
from shapefirst.images import read_image
from tests.helpers import BACKENDS, ops_called, run

SMALL = dict(head_dim=16, head_hidden_dim=32)


def boxes(*rectangles, size=(128, 128)):
    image = Image.new("RGB", size)
    for left, top, right, bottom in rectangles:
        ImageDraw.Draw(image).rectangle((left, top, right - 1, bottom - 1), fill="white")
    return image


def test_corners_of_a_rectangle():
    corners, counts = shi_tomasi(to_tensor(boxes((20, 30, 60, 90)))[:1])
    truth = torch.cartesian_prod(torch.tensor([19.5, 59.5]), torch.tensor([29.5, 89.5]))
    assert counts.tolist() == [4]
    assert torch.cdist(truth, corners[0, :4]).amin(1).max() <= 1.5
    assert shi_tomasi(torch.full((1, 16, 16), 0.5))[1].tolist() == [0]


def soft_grid(size=(128, 128)):
    """A chessboard with edges two pixels wide, as a lens would draw them."""
    x, y = (np.tanh(4 * np.sin(np.pi * (np.arange(side) + 0.5) / side * 4)) for side in size)
    return Image.fromarray((127 + 120 * x * y[:, None]).astype(np.uint8)).convert("RGB")


def test_segments_come_back_in_original_pixels():
    finder, image = LineFinder(128), soft_grid((512, 256))
    lines = np.array(finder.lines(image, finder(image)))
    upright = abs(lines[:, 0] - lines[:, 2]) < abs(lines[:, 1] - lines[:, 3])
    assert upright.sum() >= 3 and (~upright).sum() >= 3
    assert abs((lines[upright][:, ::2] + 0.5 + 64) % 128 - 64).max() <= 8  # two pixels of the squashed image
    assert abs((lines[~upright][:, 1::2] + 0.5 + 32) % 64 - 32).max() <= 4


def test_overflow_keeps_the_best_and_says_so():
    images, field = to_tensor(soft_grid())[None], torch.rand(1, 64, 64, 4)
    roomy, tight = (find_segments(field, images, BoundarySettings(max_segments=slots)) for slots in (512, 3))
    assert (roomy.overflowed.item(), tight.overflowed.item(), tight.counts.item()) == (False, True, 3)
    assert torch.equal(tight.lines, roomy.lines[:, :3])


def test_a_tile_can_express_any_segment_and_lands_in_its_place():
    forcing = BoundaryForcing(
        BoundarySettings(head_dim=64, head_hidden_dim=32, head_unit_prototypes=True), 16
    )
    head, tokens = forcing.build_head(8), torch.randn(6, 8)
    segment = torch.tensor([[[1.3, 2.2, 22.1, 13.4]]])
    field, support, _ = shared_ops.render_field(segment, torch.tensor([1]), (16, 24), tile=8)
    optimizer = torch.optim.Adam(head.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        shared_ops.soft_bin_cross_entropy(
            head(tokens), head.tiles(field).view(-1, 4), temperature=0.1
        ).mean().backward()
        optimizer.step()
    learnt, _ = head.field(tokens.view(1, 2, 3, 8), torch.zeros(4, 32), 0.07)
    assert (learnt - field)[support].abs().max() < 0.04


def test_an_image_with_few_segments_is_forced_but_not_supervised():
    images, field = torch.stack([to_tensor(soft_grid())] * 3), torch.rand(1, 64, 64, 4).expand(3, -1, -1, -1)
    images[1, :, 48:], images[2] = 0.5, 0.5
    counts = find_segments(field, images, BoundarySettings()).counts.tolist()
    assert counts[0] > counts[1] > counts[2] == 0
    forcing = BoundaryForcing(BoundarySettings(min_segments=counts[0], **SMALL), 16)
    targets = forcing.targets_from_field(field, images)
    assert targets.forced.any(1).tolist() == [True, True, False]
    assert targets.metrics["skipped_image_share"].item() == pytest.approx(2 / 3)
    assert (targets.field[2].mean().item(), targets.field[2].var().item()) == pytest.approx(
        (1 / 2, 1 / 12), abs=0.01
    )
    tokens = torch.randn(3, 64, 8, requires_grad=True)
    (gradient,) = torch.autograd.grad(forcing.loss(forcing.build_head(8), tokens, targets), tokens)
    assert torch.equal(gradient.any(2), targets.forced & torch.tensor([True, False, False])[:, None])


def test_boundary_tokens_are_hidden_and_get_the_semantic_loss_too(configure):
    trainer = Trainer(*configure("ibot.mask_sample_probability=0"))
    hidden = []
    trainer.model.student["backbone"].register_forward_pre_hook(lambda _, arguments: hidden.append(arguments))
    values = trainer.step(0, trainer.model.batches()[0])
    assert hidden[0][1].float().mean().item() == values["boundary_token_share"] > 0
    assert values["ibot_loss"] > 0 and values["boundary_loss"] > 0


@pytest.mark.skipif("triton" not in BACKENDS, reason="Triton is not installed")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_through_the_kernels_gives_the_references_loss(configure):
    results = []
    for name in BACKENDS:
        trainer = Trainer(*configure("train.precision=fp32"))
        with shared_ops.use_backend(name), torch.profiler.profile() as profile:
            results.append(trainer.step(0, trainer.model.batches()[0]))
    assert len(ops_called(profile)) == 9  # eight ops, one of them with a backward pass
    assert results[0]["boundary_loss"] > 0
    assert results[1] == pytest.approx(results[0], rel=1e-5)


def test_bad_settings_are_named():
    with pytest.raises(InputError, match=r"boundary\.stride \(3\) must divide"):
        BoundaryForcing(BoundarySettings(stride=3), 16)
    with pytest.raises(InputError, match="size 250 is no multiple"):
        LineFinder(250)


def untrained_head_counts(trainer, images):
    model = trainer.model
    tokens = model.teacher["backbone"](images.to(trainer.device))[1].unflatten(1, (16, 16))
    field, _ = model.teacher["boundary_head"].field(tokens, model.boundary_branch.center.value, 0.04)
    return find_segments(field.cpu(), images, BoundarySettings()).counts.float()


@pytest.mark.parametrize("channels", [1, 3])
def test_white_noise_yields_at_most_one_segment(configure, channels):
    noise = torch.rand(12, channels, 256, 256).expand(-1, 3, -1, -1)
    assert find_segments(torch.rand(12, 128, 128, 4), noise, BoundarySettings()).counts.float().mean() <= 1
    assert untrained_head_counts(Trainer(*configure()), noise).mean() <= 1


def test_an_untrained_field_finds_segments_in_most_real_photos(configure, data, tmp_path):
    run("dinov2-boundary", "lines", data / "coco/val2017", "--size", 256, "--out", tmp_path / "lines.json")
    records = read_json(tmp_path / "lines.json")
    assert set(records[0]) == set(read_json(data / "lines/lines.json")[0])
    assert np.mean([len(record["lines"]) >= 10 for record in records]) >= 0.8
    photos = [
        read_image(data / "coco/val2017" / record["file_name"]).resize((256, 256)) for record in records
    ]
    assert (
        untrained_head_counts(Trainer(*configure()), torch.stack(list(map(to_tensor, photos)))) >= 10
    ).float().mean() >= 0.5
