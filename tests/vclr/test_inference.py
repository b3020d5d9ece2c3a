import pytest
import torch

from vclr.augment import AppearanceAugment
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
    torch.testing.assert_close(PostProcessor()(*arguments, padded, (2 / 3, 1 / 2), (60, 80)), alone)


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
