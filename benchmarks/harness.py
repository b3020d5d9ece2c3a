"""Timing, peak memory and the one row format."""

import statistics
import time
from collections.abc import Callable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch.profiler import profile

from shapefirst.files import write_json

Row = dict[str, Any]
Call = Callable[[], object]
ROUNDS = 5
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


def time_in_turn(calls: Mapping[str, Call], device: str) -> dict[str, list[float]]:
    """Wall-clock milliseconds of each call, launches included, over rounds in which they take turns."""
    repeats = {}
    for name, call in calls.items():
        call()
        repeats[name] = max(1, int(_SAMPLE_SECONDS / _seconds(call, 1, device)))
    rounds = [
        {name: _seconds(call, repeats[name], device) for name, call in calls.items()} for _ in range(ROUNDS)
    ]
    return {name: [1000 * seconds[name] for seconds in rounds] for name in calls}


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
    return max(accumulate(event.nbytes() for event in changes)) / 1e6


def row(name: str, device: str, unit: str, samples: Mapping[str, list[float]]) -> Row:
    """Compare the median of `samples["ours"]` with the best of the others. A ratio above 1 favours ours."""
    medians = {who: statistics.median(values) for who, values in samples.items()}
    ours = medians.pop("ours")
    best = min(medians, key=lambda who: medians[who], default=None)
    result = {"name": name, "device": device_name(device), "unit": unit, "ours": ours, "peer_name": best}
    result |= {"peer": medians[best] if best else None, "ratio": medians[best] / ours if best else None}
    result |= {
        "peers": medians,
        "ranges": {who: [min(values), max(values)] for who, values in samples.items()},
    }
    others = "; ".join(f"{who} {value:.3g}" for who, value in medians.items())
    print(
        f"{name}: {ours:.3g} {unit}",
        f"= {result['ratio']:.2f}x ({others})" if best else "(no peer)",
        flush=True,
    )
    return result


def write_rows(path: Path, rows: list[Row]) -> None:
    """Write the rows as a JSON list."""
    write_json(path, rows, indent=1)
    print(f"wrote {path}")
