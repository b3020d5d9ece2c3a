"""Every command, start-up included, on a job and on ten times that. Models are small, with random weights."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, row
from benchmarks.recall import write_case
from benchmarks.stand_ins import write_detector, write_photos
from demo.depth import write_frames

PROGRAMS = ("vclr", "dino-trainer", "dinov2-boundary", "depth-mdm")
# A process inherits its parent's peak memory, so a small one starts each command.
_METER = """import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
_TRAIN = "dino-trainer train train.OFFICIAL_EPOCH_LENGTH={n} optim.epochs=1 --config-file "
# Each with the size of its smaller job. {photos}, {frames} and {coco} hold {n} images, and {out} is new.
_JOBS = {
    "vclr views --kind=edge {photos} --out {out}": 10,
    "vclr views --kind=style {photos} --out {out}": 4,
    "vclr propose {photos} --out {out}.json": 2,
    "vclr segment {photos} --weights vclr.safetensors --out {out}": 4,
    "vclr evaluate {coco}/truth.json {coco}/found.json": 200,
    "vclr split {coco}/truth.json --known b --out {out}": 200,
    "vclr import-proposals {coco}/found.json --annotations {coco}/truth.json --out {out}.json": 200,
    _TRAIN + "tiny_boundary.yaml train.dataset_path={photos} --output-dir ssl{n}": 2,
    _TRAIN + "depth/tiny.yaml train.dataset_path={frames} --output-dir mdm{n}": 2,
    "dino-trainer pack {photos} --out {out}": 40,
    "dino-trainer curate {photos} --weights ssl2 --out {out}": 40,
    "dino-trainer eval knn --weights ssl2 --train {photos} --val {photos}": 40,
    "dino-trainer eval linear --weights ssl2 --train {photos} --val {photos} --no-augment": 40,
    "dino-trainer eval pca {photos} --weights ssl2 --out {out}": 4,
    "dino-trainer eval track {photos} --weights ssl2 --out {out}.gif": 2,
    "dinov2-boundary lines {photos} --out {out}.json": 10,
    "depth-mdm complete {frames} --weights mdm2 --out {out}": 2,
    "depth-mdm evaluate {frames} --weights mdm2": 2,
    "depth-mdm simulate {frames} --out {out}": 2,
}


def _run(line: str, folder: Path) -> tuple[float, float]:
    """The seconds and the peak resident megabytes of a command."""
    program, *arguments = line.split()
    command = [sys.executable, "-S", "-c", _METER, str(Path(sys.executable).with_name(program)), *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"{line}: {result.stderr[-800:]}")
    seconds, kilobytes = map(float, result.stdout.split()[-2:])
    return seconds, kilobytes * 1024 / 1e6


def command_rows() -> Iterator[Row]:
    """One run of each job, and five of each `--help`."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for program in PROGRAMS:
            yield row(
                f"{program} --help",
                "cpu",
                "s",
                {"ours": [_run(f"{program} --help", folder)[0] for _ in range(5)]},
            )
        write_detector(folder / "vclr.safetensors", (480, 640))
        writers = {
            "photos": lambda path, count: write_photos(path, count, (640, 480), classes=2),
            "frames": lambda path, count: write_frames(path, count, size=320, seed=0),
            "coco": write_case,
        }
        for number, (line, usual) in enumerate(_JOBS.items()):
            for count in (usual, 10 * usual):
                places = {kind: folder / f"{kind}{count}" for kind in writers}
                for kind, path in places.items():
                    if f"{{{kind}}}" in line and not path.exists():
                        writers[kind](path, count)
                seconds, megabytes = _run(line.format(n=count, out=f"out{number}-{count}", **places), folder)
                title = " ".join(line.replace(_TRAIN, "dino-trainer train ").split(" {")[0].split()[:3])
                yield row(f"{title}, {count}", "cpu", "s", {"ours": [seconds]}, {"ours": megabytes})
