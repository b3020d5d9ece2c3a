"""`make boundary-loop`: what does an untrained field find, and does training on that find more?"""

import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import typer
from PIL import Image

from benchmarks.facades import draw_facades
from benchmarks.lines import share_near
from benchmarks.studies import CORES, Data, Jobs, pretrain, recipe
from dino_trainer.checkpoints import export_teacher, find_checkpoint
from dino_trainer.config import load_config
from dino_trainer.loop import Trainer
from dino_trainer.schedules import schedule_at, total_steps
from dinov2_boundary.drawings import draw_scene
from dinov2_boundary.lines import LineFinder
from dinov2_boundary.segments import find_segments
from shapefirst.files import read_json, write_json
from shapefirst.images import find_images, read_image, write_image
from shared_ops import render_field

VARIANTS = {
    "half of the crops hidden": [],
    "all hidden": ["boundary.forcing_probability=1"],
    "none hidden": ["boundary.forcing_probability=0"],
    "half hidden, no further sharpening": ["boundary.sharpening=1"],
}
_TUNED_ON = 4  # every fourth labelled photo served to choose the settings, and is left out of the test


class Labelled(NamedTuple):
    """Images and their true lines (S, 4) in their own pixels. Both are squashed to `size` for scoring."""

    images: list[Image.Image]
    lines: list[np.ndarray]
    size: int

    def truth(self) -> list[np.ndarray]:
        pairs = zip(self.images, self.lines, strict=True)
        return [(lines + 0.5) * self.size / np.tile(image.size, 2) - 0.5 for image, lines in pairs]

    def scores(self, found: list[Any]) -> dict[str, float]:
        lines = [some.lines[0, : some.counts[0]].cpu().numpy() for some in found]
        return {"recall": share_near(self.truth(), lines), "precision": share_near(lines, self.truth())}

    def of_weights(self, weights: Path | None) -> dict[str, float]:
        return self.scores(list(map(LineFinder(self.size, weights), self.images)))

    def of_true_field(self) -> dict[str, float]:
        """What a head that knew the true lines would give."""
        settings, found = LineFinder().settings, []
        for image, lines in zip(self.images, self.truth(), strict=True):
            pixels = torch.tensor(np.array(image.resize((self.size,) * 2))).permute(2, 0, 1)[None] / 255
            ends, side = settings.to_field(torch.tensor(lines)[None].float()), self.size // settings.stride
            field, support, _ = render_field(ends, torch.tensor([len(lines)]), (side, side), tile=1)
            found.append(
                find_segments(field.where(support[..., None], torch.rand_like(field)), pixels, settings)
            )
        return self.scores(found)


def labelled_photos(data: Path, size: int) -> Labelled:
    records = read_json(data / "lines" / "lines.json")
    images = [read_image(data / "lines" / "images" / record["file_name"]) for record in records]
    return Labelled(images, [np.array(record["lines"]) for record in records], size)


def bootstrap(data: Path) -> dict[str, dict[str, float]]:
    """An untrained field at 256 pixels, with each kind of corners."""
    random, york, results = np.random.default_rng(0), labelled_photos(data, 256), {}
    photos = [
        path for split in ("train2017", "val2017") for path in find_images([data / "coco" / split]).values()
    ]
    noise = [
        random.integers(256, size=(256, 256, 3)[: 2 + index % 2], dtype=np.uint8) for index in range(200)
    ]
    for corners in ("vit", "shi_tomasi"):
        finder = LineFinder(corners=corners)
        counts = [int(finder(read_image(path)).counts) for path in photos]
        found = [np.array(finder.lines(image, finder(image))) for image in york.images]
        results[corners] = {
            "median segments": statistics.median(counts),
            "10 or more": statistics.mean(count >= 10 for count in counts),
            "within 3 original pixels of a label": share_near(found, york.lines),
            "most in noise": max(int(finder(Image.fromarray(some).convert("RGB")).counts) for some in noise),
        }
    return results


@torch.no_grad()
def held_out_loss(trainer: Trainer) -> float:
    """L_bnd of the student on 20 batches of the config's images, masked as in training."""
    model, schedule = trainer.model, schedule_at(trainer.config, total_steps(trainer.config) - 1)
    batches = (model.batches()[step] for step in range(20))
    losses = [
        model({k: v.to(trainer.device) for k, v in batch.items()}, schedule)[0]["boundary_loss"]
        for batch in batches
    ]
    return statistics.mean(loss.item() for loss in losses if loss > 0)


def closure(
    name: str, folders: dict[str, Path], held_out: Path, test: Labelled
) -> dict[str, dict[str, float]]:
    """The rows of one recipe, whose variants were trained in `folders`."""

    def trainer(changes: list[str], folder: Path | None = None) -> Trainer:
        config = load_config(recipe(name), [*changes, f"train.dataset_path={held_out}"])
        return Trainer(*config, find_checkpoint(folder) if folder else None)

    new = trainer([])
    untrained = export_teacher(
        next(iter(folders.values())).with_name(f"{name}_new"), 0, new.model, new.config
    )
    rows = {
        "untrained field": test.of_weights(None),
        "untrained head": test.of_weights(untrained) | {"L_bnd": held_out_loss(new)},
    }
    for variant, folder in folders.items():
        rows[variant] = test.of_weights(folder) | {"L_bnd": held_out_loss(trainer(VARIANTS[variant], folder))}
    return rows | {"true field": test.of_true_field()}


def main(data: Data, out: Path = Path("outputs", "boundary_loop"), jobs: Jobs = CORES) -> None:
    random = np.random.default_rng(0)
    walls = {
        split: [draw_facades(random, 128) for _ in range(count)]
        for split, count in (("train", 300), ("test", 60))
    }
    for split, drawings in walls.items():
        for index, drawing in enumerate(drawings):
            write_image(out / split / f"{index}.png", Image.fromarray(drawing.image))
    sparse = [draw_scene(random, 128, 8, curves=False) for _ in range(60)]
    scenes, shapes = (
        Labelled([Image.fromarray(d.image) for d in some], [d.lines for d in some], 128)
        for some in (walls["test"], sparse)
    )
    york = labelled_photos(data, 224)
    unseen = [index for index in range(len(york.images)) if index % _TUNED_ON]
    photos = Labelled(
        [york.images[index] for index in unseen], [york.lines[index] for index in unseen], york.size
    )
    studies = {
        "scenes": (out / "train", out / "test", scenes),
        "photos": (data / "coco" / "train2017", data / "coco" / "val2017", photos),
    }
    with ThreadPoolExecutor(jobs) as pool:
        runs = {
            name: {
                variant: pool.submit(
                    pretrain, name, out / f"{name}{index}", [*changes, f"train.dataset_path={images}"]
                )
                for index, (variant, changes) in enumerate(VARIANTS.items())
            }
            for name, (images, _, _) in studies.items()
        }
    results = {
        name: closure(name, {variant: job.result() for variant, job in runs[name].items()}, held_out, test)
        for name, (_, held_out, test) in studies.items()
    }
    results["a few shapes"] = {
        "untrained field": shapes.of_weights(None),
        "true field": shapes.of_true_field(),
    }
    write_json(out / "results.json", results := results | {"bootstrap": bootstrap(data)}, indent=1)
    for name, rows in results.items():
        for row, values in rows.items():
            print(f"{name}, {row}:", ", ".join(f"{key} {value:.4g}" for key, value in values.items()))


if __name__ == "__main__":
    typer.run(main)
