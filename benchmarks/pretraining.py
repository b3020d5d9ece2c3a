"""Whole steps of `dino-trainer` on batches that are already in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.harness import Row, compare, row, time_in_turn
from dino_trainer.config import load_config
from dino_trainer.data.masking import batch_masks
from dino_trainer.loop import Trainer

RECIPES = Path(__file__).resolve().parent.parent / "configs" / "dino"


def step_call(recipe: str, overrides: Sequence[str]) -> Callable[[], dict[str, float]]:
    """One step of a shipped recipe. The crops are COCO's under SHAPEFIRST_DATA, and otherwise drawn."""
    config, registry = load_config(RECIPES / recipe, overrides)
    trainer, steps, size = Trainer(config, registry), count(), config.train.batch_size_per_gpu
    if data := os.environ.get("SHAPEFIRST_DATA"):
        config.train.dataset_path = f"{data}/coco/train2017"
        batch = trainer.model.batches()[0]
    else:
        torch.manual_seed(0)
        crops, ibot, batch = config.crops, config.ibot, {}
        for kind, number in (("global_crops", 2), ("local_crops", crops.local_crops_number)):
            grey = 255 * inputs.drawings(number * size, *[crops[f"{kind}_size"]] * 2)
            batch[kind] = grey.byte()[:, None].repeat(1, 3, 1, 1)
        side, shares = crops.global_crops_size // config.student.patch_size, ibot.mask_ratio_min_max
        masks = batch_masks(2 * size, side, ibot.mask_sample_probability, shares, np.random.default_rng(0))
        batch["masks"] = torch.from_numpy(masks)
    batch = {name: tensor.to(trainer.device) for name, tensor in batch.items()}
    return lambda: trainer.step(next(steps), batch)


def overhead_rows(device: str, recipe: str, batch: int, *overrides: str, rounds: int = 3) -> Iterator[Row]:
    """The step with boundary forcing against the same step without the plugin."""
    step = partial(step_call, recipe)
    overrides = (f"train.batch_size_per_gpu={batch}", *overrides)
    calls = {"ours": step(overrides), "without the plugin": step(["plugins=[]", *overrides])}
    shares = {key: value for key, value in calls["ours"]().items() if key.endswith("_share")}
    yield (
        compare(f"overhead of boundary forcing, {Path(recipe).stem}, batch {batch}", device, calls, rounds)
        | shares
    )


def throughput_rows(device: str, batch: int, *overrides: str) -> Iterator[Row]:
    """DINO + iBOT on ViT-L/16, with 2×224 + 8×96 crops. We run no other trainer beside it."""
    crops = "crops.global_crops_size=224", "crops.local_crops_size=96"
    step = step_call(
        "vitl16_boundary.yaml", ["plugins=[]", *crops, f"train.batch_size_per_gpu={batch}", *overrides]
    )
    times = time_in_turn({"ours": step}, device)["ours"]
    yield row(
        f"ViT-L/16 pretraining, batch {batch}",
        device,
        "images/s",
        {"ours": [1000 * batch / ms for ms in times]},
    )
