"""`make depth-study`: train a small depth model, and score it on real scenes that it never saw."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import typer

from benchmarks.rooms import draw_room
from benchmarks.studies import Data
from demo.steps import CONFIGS, run
from depth_mdm.completer import Completer
from depth_mdm.evaluation import evaluate
from depth_mdm.frames import find_frames
from shapefirst.depth import as_depth, write_depth
from shapefirst.files import read_json, write_json
from shapefirst.images import find_images, read_image, write_image

TRAINED = ("hololens", "tum_fr1_rpy")  # frames of one folder overlap, so the other folders are the test
ROOMS, REPEATS = 1500, 6  # rendered frames, and how often each real one is listed


def write_rooms(photos: Path, out: Path) -> list[dict[str, str]]:
    """Index entries for `ROOMS` rendered frames."""
    papers, random = list(map(read_image, find_images([photos]).values())), np.random.default_rng(0)
    entries = [
        {"rgb": f"rooms/rgb/{index}.jpg", "depth": f"rooms/depth/{index}.png"} for index in range(ROOMS)
    ]
    for entry in entries if not (out / entries[-1]["depth"]).exists() else ():
        image, metres = draw_room(papers, random)
        write_image(out / entry["rgb"], image)
        write_depth(out / entry["depth"], as_depth(metres))
    return entries


def main(data: Data, out: Path = Path("outputs", "depth_study")) -> None:
    root = data.resolve() / "rgbd"
    real = [
        entry | {key: str(root / entry[key]) for key in ("rgb", "depth")}
        for entry in read_json(root / "index.json")
        if entry["scene"] in TRAINED
    ]
    entries = REPEATS * real + write_rooms(data / "coco" / "train2017", out)
    write_json(out / "train.json", entries)
    options = "--config-file", CONFIGS / "depth" / "vits_cpu.yaml", "--output-dir", out / "run"
    run(out / "train.log", "dino-trainer", "train", *options, f"train.dataset_path={out / 'train.json'}")

    complete, scenes = Completer(out / "run"), defaultdict(list)
    for frame in find_frames(root):
        if (scene := frame.name.split("/")[0]) not in TRAINED:
            scenes[scene].append(frame)
    results = evaluate(complete, [frame for frames in scenes.values() for frame in frames])
    results |= {f"block in {scene}": evaluate(complete, frames)["block"] for scene, frames in scenes.items()}
    write_json(out / "results.json", results, indent=1)
    for regime, parts in results.items():
        for pixels, methods in parts.items():
            count = methods.pop("frames")
            for method, errors in methods.items():
                print(
                    f"{regime}, {pixels} pixels of {count} frames, {method}:",
                    ", ".join(f"{k} {v:.3f}" for k, v in errors.items()),
                )


if __name__ == "__main__":
    typer.run(main)
