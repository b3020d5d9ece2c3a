import math
from dataclasses import replace

import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F
from torchvision.ops import box_convert, generalized_box_iou, sigmoid_focal_loss

from benchmarks import inputs
from benchmarks.criterion import Workload
from vclr.losses import Criterion
from vclr.mask_head import LeanMaskHead, WideMaskHead
from vclr.matching import DualBranchMatcher
from vclr.points import PointSampler
from vclr.structures import Denoising, Predictions, Targets

SIDE = 16


def predictions(layers, batch, queries):
    shape = (layers, batch, queries)
    tensors = torch.randn(shape), inputs.boxes(*shape), torch.randn(*shape, SIDE * SIDE)
    return Predictions(*(tensor.requires_grad_() for tensor in tensors))


def targets(*counts):
    boxes = [box_convert(inputs.boxes(count), "cxcywh", "xyxy") * SIDE for count in counts]
    masks = [inputs.blobs(count, SIDE, SIDE) for count in counts]
    return Targets.pack(boxes, masks, [torch.arange(count) % 2 == 1 for count in counts], (SIDE, SIDE))


def own_mask(queries):
    """A mask head under which a query is its own mask logits."""
    return queries.movedim(0, 2).unflatten(3, (SIDE, SIDE))


def every_pixel(logits):
    centres = (torch.arange(SIDE) + 0.5) / SIDE
    return torch.cartesian_prod(centres, centres).expand(*logits.shape[:2], -1, -1)


def looped_losses(student, truth):
    """One layer, image and target at a time, with SciPy and torchvision."""
    sums = {"loss_gt": 0, "loss_obj": 0, "loss_bg": 0}
    for layer in range(len(student.logits)):
        for image, masks in enumerate(truth.masks.float().flatten(1).split(truth.counts.tolist())):
            logits, boxes, wanted = (
                student.logits[layer, image],
                student.boxes[layer, image],
                truth.boxes[image, : len(masks)],
            )
            hit, miss = (sigmoid_focal_loss(logits, torch.full_like(logits, label)) for label in (1, 0))
            giou = generalized_box_iou(*(box_convert(some, "cxcywh", "xyxy") for some in (wanted, boxes)))
            l1 = (wanted[:, None] - boxes).abs().sum(-1)
            slots, queries = linear_sum_assignment((2 * (hit - miss) + 5 * l1 - 2 * giou).detach())
            sums["loss_bg"] += sum(miss[query] for query in range(len(miss)) if query not in queries)
            for slot, query in zip(slots, queries, strict=True):
                mask, drawn = masks[slot], student.queries[layer, image, query]
                dice = 1 - (2 * (drawn.sigmoid() * mask).sum() + 1) / (drawn.sigmoid().sum() + mask.sum() + 1)
                terms = hit[query] + 5 * l1[slot, query] + 2 * (1 - giou[slot, query])
                terms += F.binary_cross_entropy_with_logits(drawn, mask) + 5 * dice
                sums["loss_obj" if truth.is_proposal[image, slot] else "loss_gt"] += terms
    return {name: value / truth.counts.sum() for name, value in sums.items()}


@pytest.mark.parametrize(("queries", "counts"), [(12, (3, 0, 5)), (4, (6, 2))])
def test_criterion_equals_a_plain_loop(queries, counts):
    student, truth = predictions(3, len(counts), queries), targets(*counts)
    ours, expected = Criterion(points=every_pixel)(student, truth, own_mask), looped_losses(student, truth)
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)
    gradients = [
        torch.autograd.grad(sum(some.values()), list(vars(student).values())) for some in (ours, expected)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


def test_each_kind_of_target_carries_its_own_weight():
    student, truth, plain = predictions(2, 2, 9), targets(3, 4), Criterion(points=every_pixel)
    before, after = (
        some(student, truth, own_mask) for some in (plain, replace(plain, gt_weight=2, obj_weight=0.5))
    )
    assert [(after[name] / before[name]).item() for name in before] == pytest.approx([2, 0.5, 1])


def test_pair_filter_and_similarity_worked_on_paper():
    boxes = torch.tensor([[0.0, 0, 8, 8], [8, 8, 16, 16]])
    truth = Targets.pack([boxes], [torch.ones(2, SIDE, SIDE)], [torch.ones(2)], (SIDE, SIDE))
    features = torch.eye(SIDE * SIDE)[None, None]
    student = Predictions(
        torch.zeros(1, 1, 2), truth.boxes[None], features[:, :, :2].clone().requires_grad_()
    )
    # The teacher lists the objects the other way round, and covers a quarter of the second.
    seen = torch.tensor([[[[0.75, 0.75, 0.25, 0.25], [0.25, 0.25, 0.5, 0.5]]]])
    turned = torch.stack([-features[:, :, 1], features[:, :, 0] + features[:, :, 1]], 2).requires_grad_()
    teacher = Predictions(student.logits, seen, turned)

    triplets = DualBranchMatcher()(student, truth, teacher)
    assert [part.flatten().tolist() for part in vars(triplets).values()] == [[0, 1], [1, 0], [True, False]]
    losses = Criterion()(student, truth, own_mask, teacher)
    assert (losses["loss_sim"].item(), losses["pairs_kept"].item()) == pytest.approx((1 - 0.5**0.5, 0.5))
    assert torch.autograd.grad(losses["loss_sim"], turned, allow_unused=True) == (None,)
    unfiltered = Criterion(matcher=DualBranchMatcher(pair_iou=0))(student, truth, own_mask, teacher)
    assert unfiltered["loss_sim"].item() == pytest.approx((1 - 0.5**0.5 + 2) / 2)


def test_perfect_denoising_queries_cost_nothing():
    truth, groups = targets(3, 1), 2
    masks = (
        torch.zeros(2 * 3, SIDE * SIDE)
        .index_copy(0, truth.slots, truth.masks.flatten(1).float())
        .view(2, 3, -1)
    )
    present = torch.arange(3) < truth.counts[:, None]
    parts = [
        torch.cat([good, bad], 1)
        for good, bad in (
            (60.0 * present - 30, torch.full((2, 3), -30.0)),
            (truth.boxes, truth.boxes * 0),
            (60 * masks - 30, masks),
        )
    ]
    perfect = Predictions(*(torch.cat([part] * groups, 1)[None] for part in parts))
    losses = Criterion(points=every_pixel)(
        predictions(1, 2, 5), truth, own_mask, denoising=Denoising(perfect, groups)
    )
    assert [losses[f"loss_dn_{name}"].item() for name in ("gt", "obj", "bg")] == pytest.approx(
        [0, 0, 0], abs=1e-4
    )


@pytest.mark.parametrize("kind", [WideMaskHead, LeanMaskHead])
def test_a_batch_without_targets_is_finite_and_reaches_every_parameter(kind):
    head, student = kind(sets=2, dim=SIDE * SIDE, levels=2), predictions(2, 2, 5)
    features = head([torch.randn(2, SIDE * SIDE, side, side) for side in (4, 2)])
    losses = Criterion()(
        student, targets(0, 0), lambda queries: head.logits(features, queries), predictions(1, 2, 5)
    )
    sum(losses.values()).backward()
    assert losses["loss_sim"] == 0 and losses["loss_bg"] > 0
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())


@pytest.mark.parametrize("head", ["wide", "lean"])
def test_matching_first_gives_the_loss_of_computing_every_mask(head):
    work, results = Workload(head, "cpu", queries=20, size=(40, 56), targets=3), []
    for losses in (work.matched_only, work.masks_first):
        torch.manual_seed(0)
        results.append(work.step(losses))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_points_gather_where_the_logit_is_near_zero():
    ramp = (torch.arange(64) - 31.5).expand(1, 1, 64, 64)
    x = PointSampler(count=4000)(ramp)[0, 0, :, 0]
    assert ((x[:3000] - 0.5).abs() < 0.14).float().mean() > 0.99  # the nearest quarter of the 12,000 drawn
    assert ((x[3000:] - 0.5).abs() < 0.14).float().mean() < 0.35


def test_a_nan_is_reported_with_its_tensor_and_image():
    student = predictions(2, 2, 5)
    student.boxes.data[1, 1, 3, 0] = math.nan
    with pytest.raises(FloatingPointError, match=r"student's boxes are not finite for b\.jpg"):
        student.check_finite("student", ["a.jpg", "b.jpg"])
