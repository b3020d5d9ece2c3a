import pytest
import torch

from benchmarks.cases import OPS, make_case
from benchmarks.harness import peak_megabytes, row
from benchmarks.parity import assert_agree, evaluate
from benchmarks.peers import peers_of
from tests.helpers import run


@pytest.mark.parametrize("op", OPS)
def test_every_op_has_a_peer_that_agrees_with_it(op):
    case = make_case(op, "odd")
    peers = peers_of(case)
    assert peers
    for peer in peers.values():
        assert_agree(case, evaluate(case), evaluate(case, peer))


def test_a_row_compares_medians_with_the_best_peer():
    result = row("x", "cpu", "ms", {"ours": [1, 2, 9], "slow": [8, 8, 8], "quick": [5, 6, 7]})
    assert [result[key] for key in ("ours", "peer", "peer_name", "ratio")] == [2, 6, "quick", 3]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_peak_memory_counts_only_what_is_held_at_once():
    assert peak_megabytes(lambda: [torch.empty(size * 250_000).numel() for size in (3, 8, 2)], "cpu") == 8


def test_the_gpu_check_says_that_it_needs_a_gpu():
    assert "needs a CUDA device" in run(
        "python", "-m", "benchmarks.gpu_check", fails=True, CUDA_VISIBLE_DEVICES=""
    )
