"""Each op against its peers."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.cases import Case, make_case, timed_sizes
from benchmarks.floors import measured_rates, work_of
from benchmarks.harness import Row, compare
from benchmarks.parity import assert_agree, runner
from benchmarks.peers import OPTIONAL, peers_of


def op_rows(op: str, device: str) -> Iterator[Row]:
    """Time `op`, with its backward pass if it has one, after checking that every peer agrees with it.

    A CPU runs in float32. A GPU runs in bf16 where autocast would, and its rows also give the op's floor.
    """
    for size in timed_sizes(op, device):
        case = make_case(op, size, device).in_half() if device == "cuda" else make_case(op, size)
        if op == "deformable_attention":
            yield _row(f"{op}, {size}", replace(case, trained=()), device)
        yield _row(f"{op}{' with backward' if case.trained else ''}, {size}", case, device)


def _row(title: str, case: Case, device: str) -> Row:
    calls, left_out = {"ours": runner(case)}, {}
    results = calls["ours"]()
    for name, peer in peers_of(case).items():
        call = runner(case, peer)
        try:
            assert_agree(case, results, call())
        except Exception as error:
            if name not in OPTIONAL:
                raise AssertionError(f"against {name}: {error}") from error
            left_out[name] = str(error)
            print(f"{title}: {name} is left out: {error}")
        else:
            calls[name] = call
    row: Row = compare(title, device, calls) | {"left_out": left_out}
    if device == "cuda":
        row["floor"] = work_of(case, results).milliseconds(measured_rates())
        print(f"  its floor is {row['floor']:.3g} ms, {row['floor'] / row['ours']:.0%} of its time")
    return row
