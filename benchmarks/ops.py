"""Each op against its peers."""

from benchmarks.cases import make_case
from benchmarks.harness import Row, row, time_in_turn
from benchmarks.parity import assert_agree, runner
from benchmarks.peers import OPTIONAL, peers_of


def op_rows(op: str, device: str) -> list[Row]:
    """Time `op`, with its backward pass if it has one, after checking that every peer agrees with it.

    A CPU runs the "small" case in float32. A GPU runs the "paper" case, in bf16 where autocast would.
    """
    case = make_case(op, "paper", device).in_half() if device == "cuda" else make_case(op, "small")
    calls, left_out = {"ours": runner(case)}, {}
    for name, peer in peers_of(case).items():
        call = runner(case, peer)
        try:
            assert_agree(case, calls["ours"](), call())
        except Exception as error:
            if name not in OPTIONAL:
                raise AssertionError(f"against {name}: {error}") from error
            left_out[name] = str(error)
            print(f"{op}: {name} is left out: {error}")
        else:
            calls[name] = call
    title = f"{op} with backward" if case.trained else op
    return [row(title, device, "ms", time_in_turn(calls, device)) | {"left_out": left_out}]
