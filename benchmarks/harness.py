"""Timing, peak memory and the one row format."""

import gc
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.profiler import profile

from shapefirst.files import write_json

Row = dict[str, Any]
Call = Callable[[], object]
Part = Callable[[], Iterable[Row] | None]
_SAMPLE_SECONDS = 0.05  # quick calls are repeated until a sample takes this long


def device_name(device: str) -> str:
    """The GPU's model, or the number of CPU threads."""
    return torch.cuda.get_device_name() if device == "cuda" else f"CPU, {torch.get_num_threads()} threads"


def _seconds(call: Call, repeats: int, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - began) / repeats


def time_in_turn(calls: Mapping[str, Call], device: str, rounds: int = 5) -> dict[str, list[float]]:
    """Wall-clock milliseconds of each call, launches included, over `rounds` in which they take turns."""
    repeats = {}
    for name, call in calls.items():
        warming = _seconds(call, 1, device)
        quick = warming < 1 or device == "cuda"  # where the first call compiles
        repeats[name] = max(1, int(_SAMPLE_SECONDS / _seconds(call, 1, device))) if quick else 1
    taken = [
        {name: _seconds(call, repeats[name], device) for name, call in calls.items()} for _ in range(rounds)
    ]
    return {name: [1000 * seconds[name] for seconds in taken] for name in calls}


def peak_megabytes(call: Call, device: str) -> float:
    """The most tensor memory that `call` holds at once, beyond what was there before it."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(profile_memory=True) as recording:
        call()
    results: Any = recording.profiler
    changes = [event for event in results.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: (getattr(event, "start_ns", None) or event.start_us)())  # µs in torch 2.1
    return max(accumulate((event.nbytes() for event in changes), initial=0)) / 1e6


def row(
    name: str,
    device: str,
    unit: str,
    samples: Mapping[str, list[float]],
    memory: Mapping[str, float] | None = None,
    missing: str | None = None,
) -> Row:
    """Compare the median of `samples["ours"]` with the best of the others. A ratio above 1 favours ours.

    `memory` is each one's peak in megabytes, and `missing` the variable that would name an absent peer.
    """
    medians = {who: statistics.median(values) for who, values in samples.items()}
    ours = medians.pop("ours")
    best = min(medians, key=lambda who: medians[who], default=None)
    result = {"name": name, "device": device_name(device), "unit": unit, "ours": ours, "peer_name": best}
    result |= {"peer": medians[best] if best else None, "ratio": medians[best] / ours if best else None}
    result["ranges"] = {who: [min(values), max(values)] for who, values in samples.items()}
    result |= {"peers": medians, "peak_megabytes": dict(memory or {})}
    if best is None:
        result["note"] = f"no peer: {missing} is not set" if missing else "no peer"
    each = (
        f"{who} {statistics.median(values):.4g} {unit} ({min(values):.4g} to {max(values):.4g})"
        + (f", {memory[who]:.0f} MB" if memory else "")
        for who, values in samples.items()
    )
    print(f"{name}:", result.get("note") or f"{result['ratio']:.2f}x", "|", "; ".join(each), flush=True)
    return result


def left_out(name: str, device: str, missing: str) -> Row:
    """The row of something that cannot run without the variable `missing`."""
    print(f"{name}: not measured, as {missing} is not set")
    empty = dict.fromkeys(("unit", "ours", "peer", "peer_name", "ratio"))
    return {
        "name": name,
        "device": device_name(device),
        **empty,
        "note": f"not measured: {missing} is not set",
    }


def compare(
    name: str, device: str, calls: Mapping[str, Call], rounds: int = 5, missing: str | None = None
) -> Row:
    """The row of `calls` in this process, with the peak of the tensors that each allocates."""
    samples = time_in_turn(calls, device, rounds)
    return row(
        name,
        device,
        "ms",
        samples,
        {who: peak_megabytes(call, device) for who, call in calls.items()},
        missing,
    )


def run_parts(parts: Mapping[str, Part], path: Path) -> None:
    """Run the `parts` whose names hold any of the command line's words, or all, going on past a failure.

    The rows so far are written to `path` after each part.
    """
    chosen = [name for name in parts if any(word in name for word in sys.argv[1:] or [""])]
    if not chosen:
        sys.exit("error: the parts are\n  " + "\n  ".join(parts))
    rows: list[Row] = []
    failures = []
    for name in chosen:
        began = time.perf_counter()
        try:
            rows.extend(parts[name]() or ())
        except Exception:
            failures.append(name)
            print(f"FAILED {name}\n{traceback.format_exc(limit=-3)[-1500:]}", flush=True)
        else:
            print(f"ok {name}, {time.perf_counter() - began:.0f} s", flush=True)
        write_json(path, rows, indent=1)
        gc.collect()
    print(f"wrote {path}")
    if failures:
        sys.exit("failed:\n  " + "\n  ".join(failures))
