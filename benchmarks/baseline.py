"""`make baseline`: boundary forcing beside a matched DINO + iBOT run, and the probes on DINOv2."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typer

from benchmarks.studies import CORES, Data, Jobs, pretrain
from dino_trainer.data.sources import open_source
from dino_trainer.evaluation.classification import knn, linear
from dino_trainer.evaluation.datasets import Dense
from dino_trainer.evaluation.dense import linear_depth
from dino_trainer.evaluation.encoder import Encoder
from dino_trainer.evaluation.video import video_segmentation
from shapefirst.depth import read_depth
from shapefirst.files import read_json, write_json

SEEDS, RELEASED = (0, 1, 2), "facebook/dinov2-small"
ROWS = {
    "DINO + iBOT": ("baseline", []),
    "+ boundaries, all hidden": ("boundary", ["boundary.forcing_probability=1"]),
    "+ boundaries, half of the crops hidden": ("boundary", []),
}
_TESTED = ("tum_fr3_cabinet", "nyu_filled", "lingbot")  # frames of one folder overlap, so folders are split


def depth_data(root: Path) -> Dense:
    """The frames of `root/index.json`, each in its own units."""
    frames = read_json(root / "index.json")
    units = {root / frame["depth"]: frame["depth_units_per_metre"] for frame in frames}
    train, val = (
        [
            (root / frame["rgb"], root / frame["depth"])
            for frame in frames
            if (frame["scene"] in _TESTED) == tested
        ]
        for tested in (False, True)
    )
    return Dense(train, val, lambda path: read_depth(path, units[path]).metres, (224, 176))


def main(data: Data, out: Path = Path("outputs", "baseline"), jobs: Jobs = CORES) -> None:
    out.mkdir(parents=True, exist_ok=True)
    photos, depth = (
        [str(data / "imagenette" / split) for split in ("train", "val")],
        depth_data(data / "rgbd"),
    )
    train, val = map(open_source, photos)
    with ThreadPoolExecutor(jobs) as pool:
        runs = {
            row: [
                pool.submit(
                    pretrain,
                    name,
                    out / f"row{index}_seed{seed}",
                    [*changes, f"train.seed={seed}", f"train.dataset_path={photos[0]}"],
                )
                for seed in SEEDS
            ]
            for index, (row, (name, changes)) in enumerate(ROWS.items())
        }

    def probes(encoder: Encoder, size: int = 112) -> dict[str, float]:
        return {"k-NN": knn(encoder, train, val, size)["top1@20"], **linear_depth(encoder, depth, steps=300)}

    results = {row: [probes(Encoder(str(job.result()))) for job in seeds] for row, seeds in runs.items()}
    results["untrained"] = [probes(Encoder(str(runs["DINO + iBOT"][0].result()), untrained=True))]
    for untrained in (False, True):
        encoder = Encoder(RELEASED, untrained=untrained)
        more = {
            "linear": linear(encoder, train, val, augment=False)["top1"],
            **video_segmentation(encoder, data / "davis2016"),
        }
        results[RELEASED + ", untrained" * untrained] = [probes(encoder, 256) | more]
    write_json(out / "results.json", results, indent=1)
    for row, seeds in results.items():
        columns = {name: [result[name] for result in seeds] for name in seeds[0]}
        spread = {
            name: f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
            for name, values in columns.items()
        }
        print(
            f"{row}:",
            ", ".join(
                f"{name} {statistics.mean(values):.3f}{spread[name]}" for name, values in columns.items()
            ),
        )


if __name__ == "__main__":
    typer.run(main)
