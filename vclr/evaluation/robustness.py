"""The paper's appendices B and C: recall under noise in the parameters, and scores under distortions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from shapefirst.cli import progress
from vclr.data.annotations import ImageRecord
from vclr.data.samples import read_pixels
from vclr.evaluation.distortions import DISTORTIONS, distort
from vclr.evaluation.recall import Recall
from vclr.segmenter import Segmenter

TOP_SCORES = 50  # of each image, in the distributions
SCORE_BINS = np.linspace(0, 1, 51)
Change = Callable[..., np.ndarray]


@contextmanager
def perturbed(model: nn.Module, std: float, seed: int) -> Iterator[None]:
    """Add Gaussian noise to every parameter of `model`, and take it out again exactly.

    Frozen batch norms are left alone, since the authors' model holds them as constants.
    """
    owners = [
        module
        for name, module in model.named_modules()
        if not (name.startswith("backbone") and isinstance(module, nn.BatchNorm2d))
    ]
    parameters = [parameter.data for module in owners for parameter in module.parameters(recurse=False)]
    originals, generator = [values.clone() for values in parameters], torch.Generator().manual_seed(seed)
    try:
        for values in parameters:
            values += std * torch.randn(values.shape, generator=generator).to(values)
        yield
    finally:
        for values, original in zip(parameters, originals, strict=True):
            values.copy_(original)


def study(
    segmenter: Segmenter,
    recall: Recall,
    images: Sequence[tuple[ImageRecord, str]],
    noise: Sequence[float],
    severity: int,
    seed: int,
) -> dict[str, Any]:
    """Test on `images`, with their paths: "clean", under each deviation in "noise", and "distortions".

    Each test gives the `recall`, the `mean_score` of the images' best detections and their `histogram`.
    """
    test = partial(_test, segmenter, recall, images)
    results: dict[str, Any] = {"clean": test("clean"), "noise": {}, "distortions": {}}
    for std in noise:
        with perturbed(segmenter.detector, std, seed):
            results["noise"][str(std)] = test(f"noise {std}")
    for name in DISTORTIONS:
        results["distortions"][name] = test(name, partial(distort, name=name, severity=severity), seed)
    return results


def _test(
    segmenter: Segmenter,
    recall: Recall,
    images: Sequence[tuple[ImageRecord, str]],
    title: str,
    change: Change | None = None,
    seed: int = 0,
) -> Mapping[str, Any]:
    recall.reset()
    scores: list[float] = []
    for index, (image, path) in enumerate(progress(images, title)):
        pixels = read_pixels(path, (image.height, image.width))
        found = segmenter(change(pixels, seed=seed + index) if change else pixels)
        found = found[found.scores.isfinite()][: max(recall.limit, TOP_SCORES)]  # noise can ruin a model
        recall.add(image.id, found.boxes, found.scores, found.rles() if recall.has_masks else None)
        scores += found.scores[:TOP_SCORES].tolist()
    histogram = np.histogram(scores, SCORE_BINS)[0].tolist()
    return {
        "recall": recall.compute(),
        "mean_score": sum(scores) / max(len(scores), 1),
        "histogram": histogram,
    }
