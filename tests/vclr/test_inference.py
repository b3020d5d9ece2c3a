import pytest
import torch

from benchmarks.harness import peak_megabytes
from vclr.augment import AppearanceAugment
from vclr.data import rle
from vclr.inference import PostProcessor


def test_rescoring_suppression_and_empty_boxes():
    boxes = torch.tensor([[0.25, 0.5, 0.5, 1], [0.26, 0.5, 0.5, 1], [0.75, 0.5, 0.5, 1], [0.5, 0.5, 0, 1]])
    masks = torch.full((4, 4, 4), -2.0)
    masks[0, :, :2], masks[1, :, :2], masks[2, :, 2:], masks[3] = 0.1, 2, 2, 9
    logits = torch.tensor([0.2, 0, -1, 9])
    found = PostProcessor()(logits, boxes, masks, (1, 1), (20, 40))
    # The second outranks the first by its mask alone, and the last has no area.
    assert found.scores.tolist() == pytest.approx(
        (logits[1:3].sigmoid() * torch.tensor(2.0).sigmoid()).sqrt().tolist()
    )
    torch.testing.assert_close(found.boxes, torch.tensor([[0.4, 0, 20.4, 20], [20, 0, 40, 20]]))
    assert torch.equal(found.masks[0], (torch.arange(40) < 20).expand(20, 40))
    assert torch.equal(found.masks[1], ~found.masks[0])


def test_padding_changes_neither_masks_nor_scores():
    masks = torch.full((1, 6, 8), -3.0)
    masks[0, 2:4, 1:5] = 2
    padded = torch.nn.functional.pad(masks, (0, 8, 0, 3), value=-3.0)
    padded[0, 8, 15] = 9
    arguments = torch.zeros(1), torch.full((1, 4), 0.5)
    alone = PostProcessor()(*arguments, masks, (1, 1), (60, 80))
    batched = PostProcessor()(*arguments, padded, (2 / 3, 1 / 2), (60, 80))
    torch.testing.assert_close(*((found.boxes, found.scores, found.masks) for found in (batched, alone)))
    assert batched.rles() == rle.encode(alone.masks)


def test_300_masks_of_a_large_photo_are_encoded_in_bounded_memory():
    masks = torch.full((300, 15, 20), -1.0)
    masks.view(300, 300).fill_diagonal_(3)
    boxes = torch.cat(
        [
            torch.cartesian_prod(torch.arange(15) / 16, torch.arange(20) / 21) + 0.03,
            torch.full((300, 2), 0.02),
        ],
        1,
    )
    found, rles = PostProcessor()(torch.zeros(300), boxes, masks, (1, 1), (3000, 4000)), []
    assert peak_megabytes(lambda: rles.extend(found.rles()), "cpu") < 200  # all at once would be 3,600
    assert len({mask["counts"] for mask in rles}) == 300
    assert torch.equal(rle.decode(rles[7], 3000, 4000), found[7:8].masks[0])


def test_grey_is_grey_in_pixels_and_not_in_normalised_values():
    mean, std = torch.tensor([[120.0, 110, 90], [50, 60, 70]])[..., None, None]
    result = AppearanceAugment(grey_probability=1)(torch.randn(3, 16, 16), mean, std) * std + mean
    torch.testing.assert_close(result[0], result[2])


def test_augmentation_blends_erases_and_greys():
    image, greys = 1 + torch.rand(3, 48, 64), []
    for _ in range(200):
        result = AppearanceAugment()(image)
        erased = (result == 0).all(0)
        assert erased.sum() == erased.any(0).sum() * erased.any(1).sum()  # one rectangle
        assert 0.015 < erased.float().mean() < 0.35
        greys.append(torch.equal(result[0], result[1]))
        if not greys[-1]:
            assert 0 < (result - image)[:, ~erased].abs().max() <= 0.5
    assert 80 < sum(greys) < 120
    assert image.min() >= 1
