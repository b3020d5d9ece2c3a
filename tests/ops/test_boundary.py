"""The boundary ops' references, against plain versions and cases worked on paper."""

import math

import pytest
import torch
from scipy.stats import binom

import shared_ops
from benchmarks import eager
from benchmarks.cases import OPS, make_case
from benchmarks.parity import assert_agree, evaluate
from tests.helpers import BACKENDS, backend

ONE = torch.tensor([1])


@pytest.mark.parametrize("op", [op for op in OPS if hasattr(eager, op)])
def test_reference_equals_the_plain_version(op):
    case = make_case(op, "odd")
    assert_agree(case, evaluate(case), evaluate(case, getattr(eager, op)))


def test_level_lines_run_along_an_edge():
    grey = (torch.arange(6) >= 3).float().expand(1, 4, 6)
    expected = torch.zeros(1, 4, 6, 2)
    expected[0, :3, 2, 1] = 1
    assert torch.equal(shared_ops.level_lines(grey), expected)
    assert not shared_ops.level_lines(grey * 5 / 255).any()


def test_read_out_is_circular_for_theta_alone():
    logits = torch.full((1, 4, 8), -50.0)
    logits[..., [1, 7]] = 0  # centres 3/16 and 15/16
    assert shared_ops.read_field(logits, torch.zeros(4, 8))[0].tolist() == pytest.approx(
        [9 / 16, 1 / 16, 9 / 16, 9 / 16]
    )


def test_labels_wrap_for_theta_alone():
    logits = torch.zeros(1, 4, 32, requires_grad=True)
    loss = shared_ops.soft_bin_cross_entropy(logits, torch.zeros(1, 4))
    labels = 1 / 32 - torch.autograd.grad(loss, logits)[0][0]
    assert loss.item() == pytest.approx(4 * math.log(32))
    assert labels[1, -1].item() == pytest.approx(labels[1, 0].item())
    assert labels[[0, 2, 3], -1].abs().max() < 1e-6


def test_encoding_of_a_case_worked_on_paper():
    # From (3, 1) the segment lies 2 straight down; its ends are 2 to the left and 6 to the right.
    field, support, tokens = shared_ops.render_field(torch.tensor([[[1.0, 3, 9, 3]]]), ONE, (8, 16), tile=4)
    assert field[0, 1, 3].tolist() == pytest.approx([2 / 5, 3 / 4, 1 / 2, math.atan(3) / (math.pi / 2)])
    assert support[0, 1].nonzero().flatten().tolist() == list(range(2, 9))
    assert not support[0, 3].any()
    assert tokens[0].tolist() == [[True, True, True, False], [False] * 4]


@pytest.mark.parametrize("name", BACKENDS)
def test_decoding_returns_the_encoded_segments(name):
    segments = torch.rand(3 if name == "triton" else 100, 1, 4) * 127
    segments[0, 0] = torch.tensor([0.1, 0.3, 126.9, 126.7])
    with backend(name) as device:
        counts = torch.ones(len(segments), dtype=torch.int64, device=device)
        field, support, _ = shared_ops.render_field(segments.to(device), counts, (128, 128), tile=8)
    chords = shared_ops.decode_chords(field).cpu()
    errors = [
        (chords - ends[:, None]).unflatten(3, (2, 2)).norm(dim=4).amax(3)
        for ends in (segments, segments.roll(2, 2))
    ]
    assert support.flatten(1).any(1).all()
    assert 2 * torch.minimum(*errors)[support.cpu()].max() < 0.1  # image pixels, at stride 2


def test_a_rendered_triangle_wins_the_vote():
    corners = torch.tensor([[[30.0, 5], [4.2, 6.1], [15.5, 28.3], [27, 27]]])
    segments = corners[0, torch.tensor([[0, 1], [1, 2], [0, 2]])].flatten(1)[None]
    field, support, _ = shared_ops.render_field(segments, 3 * ONE, (32, 32), tile=8)
    pairs, votes, found = shared_ops.vote_pairs(shared_ops.snap_chords(field, corners, 4 * ONE), 4)
    assert found.tolist() == [3]
    assert sorted(pairs[0, :3].tolist()) == [[0, 1], [0, 2], [1, 2]]
    assert votes.sum() == support.sum()


def test_votes_keep_the_best_on_overflow():
    ends = torch.tensor([[[0, 1]] * 2 + [[3, 2], [2, 3], [2, 3]] + [[1, 1]] * 9 + [[-1, 2]] * 9 + [[0, 3]]])
    assert [part.tolist() for part in shared_ops.vote_pairs(ends, 4, capacity=1)] == [[[[2, 3]]], [[3]], [2]]


def test_false_alarms_of_a_case_worked_on_paper():
    # The rectangle covers 3 rows of 21 points, and two of those rows are aligned.
    directions = torch.zeros(1, 32, 32, 2)
    directions[0, 9:11, :, 0] = -1
    segments = torch.tensor([[[5.5, 10.5, 25.5, 10.5], [5.5, 11.5, 25.5, 11.5], [5.5, 10.5, 5.5, 10.5]]])
    scores = shared_ops.acontrario_scores(directions, segments, 3 * ONE)[0].tolist()
    assert scores == pytest.approx([-math.log10(1024**2.5 * binom.sf(41, 63, 1 / 16)), -math.inf, -math.inf])
