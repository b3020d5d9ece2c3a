"""Train each method and fill `outputs/demo`, in place of the last demo's results."""

import shutil
import time
from pathlib import Path

from demo.boundaries import train_boundaries
from demo.depth import train_depth
from demo.instances import train_vclr
from shapefirst.files import write_json
from shapefirst.runtime import default_device


def main() -> None:
    out = Path("outputs", "demo")
    work = out / "work"
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    summary: dict[str, object] = {"device": default_device().type}
    for name, train in (("vclr", train_vclr), ("boundary", train_boundaries), ("depth", train_depth)):
        print(f"{name}: a few minutes on a CPU; the log is {work / name}.log", flush=True)
        began = time.perf_counter()
        summary[name] = {**train(out, work), "seconds": round(time.perf_counter() - began)}
    write_json(out / "summary.json", summary, indent=2)
    print("Done:", *sorted(path for path in out.iterdir() if path.is_file()), sep="\n  ")


main()
