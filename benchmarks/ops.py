"""Each op against its peers."""

from benchmarks.cases import make_case
from benchmarks.harness import Row, row, time_in_turn
from benchmarks.parity import assert_agree, runner
from benchmarks.peers import peers_of


def op_rows(op: str, device: str) -> list[Row]:
    """Time `op`, with its backward pass if it has one, after checking that every peer agrees with it.

    A CPU runs the "small" case in float32. A GPU runs the "paper" case, in bf16 where autocast would.
    """
    case = make_case(op, "paper", device).in_bf16() if device == "cuda" else make_case(op, "small")
    ours, peers = runner(case), {name: runner(case, peer) for name, peer in peers_of(case).items()}
    for name, peer in peers.items():
        try:
            assert_agree(case, ours(), peer())
        except AssertionError as error:
            raise AssertionError(f"against {name}: {error}") from error
    name = f"{op} with backward" if case.trained else op
    return [row(name, device, "ms", time_in_turn({"ours": ours, **peers}, device))]
