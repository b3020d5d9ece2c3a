"""What must hold for any geometry, on seeded random cases."""

import itertools

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask

import shared_ops
from benchmarks import inputs
from shapefirst.files import write_json
from vclr.data import rle
from vclr.evaluation.recall import Recall
from vclr.matching import DualBranchMatcher
from vclr.structures import Predictions, Targets

pytestmark = pytest.mark.parametrize("seed", range(8))
SIDE = 64


def rendered(segments, side=SIDE):
    return shared_ops.render_field(
        segments, torch.full((len(segments),), segments.shape[1]), (side, side), tile=8
    )


def random_segments(seed, count=6):
    return (SIDE - 1) * torch.rand(
        4, count, 4, generator=torch.Generator().manual_seed(seed), dtype=torch.float64
    )


def test_each_supported_position_decodes_to_one_of_the_segments(seed):
    field, support, _ = rendered(segments := random_segments(seed))
    for chords, inside, lines in zip(shared_ops.decode_chords(field), support, segments, strict=True):
        either_way = torch.cat([lines, lines.roll(2, 1)])
        assert inside.any() and torch.cdist(chords[inside].double(), either_way).amin(1).max() < 0.05


def test_a_mirrored_scene_has_the_mirrored_field(seed):
    segments = random_segments(seed)
    mirrored = segments.clone()
    mirrored[..., ::2] = SIDE - 1 - segments[..., ::2]
    (field, support, tokens), other = rendered(segments), [part.flip(2) for part in rendered(mirrored)]
    assert torch.equal(support, other[1]) and torch.equal(tokens, other[2])
    torch.testing.assert_close(field[support][:, [0, 2, 3]], other[0][support][:, [0, 3, 2]])
    turns = (field[support][:, 1] + other[0][support][:, 1]) % 1  # θ becomes π − θ
    torch.testing.assert_close(turns, torch.full_like(turns, 0.5))


def test_a_crop_of_the_field_is_the_field_of_the_crop(seed):
    segments, (left, top) = random_segments(seed), np.random.default_rng(seed).integers(SIDE - 31, size=2)
    whole, cropped = rendered(segments), rendered(segments - torch.tensor([left, top] * 2), 32)
    for full, part in zip(whole[:2], cropped, strict=False):
        torch.testing.assert_close(full[:, top : top + 32, left : left + 32], part)


def test_masks_survive_their_run_lengths(seed):
    random = np.random.default_rng(seed)
    masks = torch.from_numpy(random.random((3, *random.integers(1, 40, size=2))) < random.random())
    for mask, encoded in zip(masks, rle.encode(masks), strict=True):
        assert torch.equal(rle.decode(encoded, *mask.shape), mask) and coco_mask.area(encoded) == mask.sum()


def test_an_assignment_is_the_cheapest_of_all(seed):
    torch.manual_seed(seed)
    cost, counts = (
        torch.randn(6, 4, 6).round(decimals=seed % 2),
        torch.randint(5, (6,)),
    )  # with ties, and without
    for matrix, count, found in zip(cost, counts, shared_ops.linear_assignment(cost, counts), strict=True):
        rows = torch.arange(count)
        best = min(
            matrix[rows, list(choice)].sum() for choice in itertools.permutations(range(6), int(count))
        )
        assert len(set(found[:count].tolist())) == count and (found[count:] == -1).all()
        assert matrix[rows, found[:count]].sum() == pytest.approx(float(best), abs=1e-5)


def test_matches_follow_their_queries_through_a_shuffle_and_a_flip(seed):
    torch.manual_seed(seed)
    logits, boxes, truth, order = (
        torch.randn(3, 2, 40),
        inputs.boxes(3, 2, 40),
        inputs.boxes(2, 7),
        torch.randperm(40),
    )

    def matched(logits, boxes, truth):
        targets = Targets(truth, torch.zeros(2, 7, dtype=torch.bool), torch.tensor([7, 7]), None, None)
        return DualBranchMatcher()(Predictions(logits, boxes, boxes), targets).student

    def flipped(boxes):
        return torch.cat([1 - boxes[..., :1], boxes[..., 1:]], -1)

    moved = matched(logits[..., order], flipped(boxes[:, :, order]), flipped(truth))
    assert torch.equal(order[moved], matched(logits, boxes, truth))


@pytest.mark.parametrize("protocol", ["vclr", "oln"])
def test_recall_grows_with_the_cap_ignores_order_and_is_whole_for_the_truth(seed, protocol, tmp_path):
    random = np.random.default_rng(seed)
    truth = np.hstack([random.uniform(0, 60, (12, 2)), random.uniform(10, 40, (12, 2))])
    coco = {"images": [{"id": 0, "file_name": "a.jpg", "width": 100, "height": 100}]}
    coco["annotations"] = [
        {"image_id": 0, "category_id": n % 2, "bbox": list(box)} for n, box in enumerate(truth)
    ]
    write_json(
        tmp_path / "a.json", coco | {"categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "kite"}]}
    )

    def recalls(boxes, scores):
        recall = Recall(tmp_path / "a.json", "voc", protocol, (1, 5, 20, 100))
        recall.add_coco(0, boxes, scores, None)
        return [recall.compute()[f"bbox/AR@{cap}"] for cap in (1, 5, 20, 100)]

    found, scores, order = (
        truth.repeat(3, 0) + random.normal(0, 2, (36, 4)),
        random.random(36),
        random.permutation(36),
    )
    assert (
        recalls(found, scores) == sorted(recalls(found, scores)) == recalls(found[order], scores[order] / 2)
    )
    assert 0 < recalls(found, scores)[-1] < recalls(truth[1::2], scores[:6])[-1] == 1
