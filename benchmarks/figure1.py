"""`make figure1`: does each part of v-CLR help to find unlabelled objects in rendered scenes?

Every run goes through detectron2's own tool. A finished run is not repeated.
"""

import json
import statistics
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from demo.dataset import write_scenes
from demo.steps import CONFIGS, run
from shapefirst.files import write_json
from shapefirst.runtime import usable_cores

SIZE, TRAIN_SCENES, TEST_SCENES, SEEDS = 128, 500, 200, (0, 1, 2)
_NO_SIM, _NO_PROPOSALS = "model.sim_layers=0", "dataloader.train.dataset.proposal_file=null"
ROWS = {
    "baseline": [_NO_SIM, _NO_PROPOSALS, "dataloader.train.dataset.views=[]", "model.augment=null"],
    "+ views": [_NO_SIM, _NO_PROPOSALS],
    "+ proposals": [_NO_SIM],
    "+ L_sim": ["model.criterion.matcher.pair_iou=0"],
    "+ filter": [],
    "+ filter, wide head": ["model.mask_head=wide"],
}
COLUMNS = ("novel/bbox/AR@10", "novel/segm/AR@10", "known/bbox/AR@10", "known/segm/AR@10")


def prepare(scenes: Path, log: Path) -> None:
    """Scenes and their views. Proposals come from the pictures alone."""
    if not (scenes / "val.json").exists():
        write_scenes(scenes, "train", TRAIN_SCENES, size=SIZE, seed=0, depth=scenes / "depth")
        write_scenes(scenes, "val", TEST_SCENES, size=SIZE, seed=1)
    run(log, "vclr", "views", scenes / "train", "--kind", "style", "--out", scenes / "style")
    options = ("--size", "320", "--cuts", "1")
    run(log, "vclr", "propose", scenes / "train", *options, "--out", scenes / "proposals.json")


def train(out: Path, row: int, seed: int) -> dict[str, float]:
    """The final recall of one run, on one thread."""
    folder = out / f"row{row}_seed{seed}"
    metrics = folder / "metrics.json"
    if not metrics.exists() or COLUMNS[0] not in metrics.read_text():
        tool = Path(sysconfig.get_path("purelib"), "tools", "lazyconfig_train_net.py")
        recipe = ("--config-file", CONFIGS / "detrex" / "vclr_dino_r18_scenes.py")
        changes = [*list(ROWS.values())[row], f"train.seed={seed}", f"train.output_dir='{folder}'"]
        variables = {"SCENES_ROOT": str(out / "scenes"), "OMP_NUM_THREADS": "1"}
        run(folder.with_suffix(".log"), "python", tool, *recipe, *changes, **variables)
    tested = [line for line in map(json.loads, metrics.read_text().splitlines()) if COLUMNS[0] in line]
    return {column: tested[-1][column] for column in COLUMNS}


def main(
    out: Path = Path("outputs", "figure1"),
    jobs: Annotated[int, typer.Option(help="Runs at a time.")] = usable_cores(),
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    prepare(out / "scenes", out / "prepare.log")
    with ThreadPoolExecutor(jobs) as pool:
        runs = {name: [pool.submit(train, out, row, seed) for seed in SEEDS] for row, name in enumerate(ROWS)}
    results = {name: [future.result() for future in futures] for name, futures in runs.items()}
    write_json(out / "results.json", results, indent=1)
    print("Mean ± standard deviation over the seeds, in percent:", *COLUMNS)
    for name, seeds in results.items():
        columns = ([100 * result[column] for result in seeds] for column in COLUMNS)
        cells = (f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}" for values in columns)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    typer.run(main)
