"""The detection ops' references, against independent oracles."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import box_convert, generalized_box_iou, sigmoid_focal_loss

import shared_ops
from benchmarks.cases import make_case
from benchmarks.parity import assert_agree, evaluate
from benchmarks.peers import layerwise_mask_loss
from tests.helpers import BACKENDS, run


def test_matching_cost_equals_torchvision_terms():
    logits, boxes, targets, counts = make_case("matching_cost", "odd").tensors
    cost = shared_ops.matching_cost(logits, boxes, targets, counts)
    for layer, (image, count) in itertools.product(range(len(logits)), enumerate(counts.tolist())):
        found, truth, scores = boxes[layer, image], targets[image, :count], logits[layer, image]
        focal = sigmoid_focal_loss(scores, torch.ones_like(scores)) - sigmoid_focal_loss(scores, scores * 0)
        giou = generalized_box_iou(*(box_convert(some, "cxcywh", "xyxy") for some in (truth, found)))
        expected = 2 * focal + 5 * (truth[:, None] - found).abs().sum(-1) - 2 * giou
        torch.testing.assert_close(cost[layer, image, :count], expected, atol=1e-4, rtol=1e-4)
        assert not cost[layer, image, count:].any()


@pytest.mark.parametrize(("rows", "columns"), [(4, 6), (5, 5), (5, 3)])
def test_assignment_equals_exhaustive_search(rows, columns):
    cost = torch.randn(6, rows, columns)
    assigned = shared_ops.linear_assignment(cost, torch.full((6,), rows))
    for problem, result in zip(cost.tolist(), assigned.tolist(), strict=True):
        choices = itertools.permutations([*range(columns), *[-1] * (rows - columns)], rows)
        best = min(choices, key=lambda choice: sum(problem[i][j] for i, j in enumerate(choice) if j >= 0))
        assert result == list(best)


def test_assignment_skips_padded_rows():
    cost = torch.tensor([[[1.0, 2.0], [-9.0, 0.0]]] * 3)
    assert shared_ops.linear_assignment(cost, torch.tensor([0, 1, 2])).tolist() == [[-1, -1], [0, -1], [1, 0]]


def test_point_loss_of_a_case_worked_on_paper():
    # Logit 0 everywhere, and three of four points on the mask: dice = 1 − (2·1.5 + 1) / (2 + 3 + 1).
    target = torch.tensor([[[True, True], [True, False]]])
    points = torch.tensor([[[[0.25, 0.25], [0.75, 0.25], [0.25, 0.75], [0.75, 0.75]]]])
    entropy, dice = shared_ops.point_mask_loss(torch.zeros(1, 1, 3, 3), target, points)
    assert (entropy.item(), dice.item()) == pytest.approx((math.log(2), 1 / 3))


def test_point_loss_equals_the_layerwise_recipe():
    case = make_case("point_mask_loss", "odd")
    assert_agree(case, evaluate(case), evaluate(case, layerwise_mask_loss))


def sampled_attention(value, shapes, locations, weights):
    batch, _, heads, _ = value.shape
    total = 0
    for level, tokens in enumerate(value.split(shapes.prod(1).tolist(), 1)):
        maps = tokens.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, shapes[level].tolist())
        grid = 2 * locations[:, :, :, level].transpose(1, 2).flatten(0, 1) - 1
        samples = F.grid_sample(maps, grid, align_corners=False).unflatten(0, (batch, heads))
        total = total + torch.einsum("bhdqp,bqhp->bqhd", samples, weights[:, :, :, level])
    return total.flatten(2)


def test_deformable_attention_equals_grid_sample():
    case = make_case("deformable_attention", "odd")
    assert ((case.tensors[2] < 0) | (case.tensors[2] > 1)).any()
    assert_agree(case, evaluate(case), evaluate(case, sampled_attention))


def test_deformable_attention_keeps_float32_coordinates_under_bf16():
    value = (torch.arange(1000) % 2).view(1, 1000, 1, 1).bfloat16()
    location = torch.tensor([901.25 / 1000, 0.5]).view(1, 1, 1, 1, 1, 2)
    with torch.autocast("cpu", torch.bfloat16):
        result = shared_ops.deformable_attention(
            value, torch.tensor([[1, 1000]]), location, torch.ones(1, 1, 1, 1, 1)
        )
    assert result.dtype == torch.bfloat16
    assert result.item() == 0.75


def test_bad_arguments_are_named():
    logits, boxes, targets, counts = make_case("matching_cost", "odd").tensors
    with pytest.raises(ValueError, match=r"targets must have shape \(B=3, T, 4\), not \(2, 11, 4\)"):
        shared_ops.matching_cost(logits, boxes, targets[:2], counts)
    with pytest.raises(TypeError, match="counts must be an int32 or int64"):
        shared_ops.matching_cost(logits, boxes, targets, counts.float())
    value, shapes, locations, weights = make_case("deformable_attention", "odd").tensors
    with pytest.raises(ValueError, match="do not add up to the 48 tokens"):
        shared_ops.deformable_attention(value[:, 1:], shapes, locations, weights)


def test_a_requested_backend_that_cannot_run_raises(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with shared_ops.use_backend("triton"), pytest.raises(RuntimeError, match="Triton kernels"):
        shared_ops.backend_for(torch.zeros(1))
    assert shared_ops.backend_for(torch.zeros(1)) == "reference"


def test_the_backend_can_be_set_for_a_whole_command():
    code = "import shared_ops, torch; print(shared_ops.backend_for(torch.zeros(1)))"
    if "triton" in BACKENDS:
        assert (
            run("python", "-c", code, SHAPEFIRST_BACKEND="triton", TRITON_INTERPRET=1).split()[-1] == "triton"
        )
    assert run("python", "-c", code, SHAPEFIRST_BACKEND="reference").split()[-1] == "reference"
