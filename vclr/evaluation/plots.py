"""The robustness studies as the paper's figures 6 and 8."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from shapefirst.files import replacing
from vclr.evaluation.distortions import DISTORTIONS
from vclr.evaluation.robustness import SCORE_BINS, TOP_SCORES


def plot_noise(studies: Mapping[str, Any], key: str, path: Path) -> None:
    """The recall named `key` against the deviation of the parameters' noise, with a line for each model."""
    figure = Figure((5, 3.5), layout="constrained")
    axes = figure.subplots()
    for model, results in studies.items():
        tests = sorted(
            {0.0: results["clean"], **{float(std): test for std, test in results["noise"].items()}}.items()
        )
        axes.plot(
            [std for std, _ in tests], [100 * test["recall"][key] for _, test in tests], "o-", label=model
        )
    axes.set(xlabel="Deviation of the noise in the parameters", ylabel=f"Novel {key}, %", ylim=(0, None))
    axes.legend()
    _save(figure, path)


def plot_scores(studies: Mapping[str, Any], path: Path) -> None:
    """For each distortion, how each model's best scores are distributed with it and without it."""
    figure = Figure((13, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(DISTORTIONS), sharey=True), DISTORTIONS, strict=True):
        for index, (model, results) in enumerate(studies.items()):
            for test, label, line in (
                (results["clean"], model, "-"),
                (results["distortions"][name], f"{model}, distorted", "--"),
            ):
                counts = np.array(test["histogram"])
                axes.stairs(
                    counts / max(counts.sum(), 1), SCORE_BINS, color=f"C{index}", linestyle=line, label=label
                )
        axes.set(title=name.capitalize(), xlabel=f"Score, of each image's best {TOP_SCORES}")
    figure.axes[0].set(ylabel="Share")
    figure.axes[0].legend(fontsize="small")
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
