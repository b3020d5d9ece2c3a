"""Recall of a file of results, and the robustness of a model."""

import json
import math
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapefirst.cli import Overwrite
from shapefirst.errors import InputError
from shapefirst.files import format_header, refuse_existing, write_json
from vclr.commands.options import Annotations, Images, KnownClasses, Protocol, Protocols, numbers
from vclr.data.classes import parse_known


def evaluate(
    annotations: Annotations,
    results: Annotated[Path, Argument(help="A list of COCO results, with or without masks.", dir_okay=False)],
    known: KnownClasses = "none",
    protocol: Protocols = Protocol.vclr,
    max_dets: Annotated[str, Option(help="The caps on detections an image, between commas.")] = "1,10,100",
    as_json: Annotated[bool, Option("--json", help="Print one JSON object of values in [0, 1].")] = False,
) -> None:
    """Print box and mask average recall: of novel, known and all objects, by size and by count."""
    from vclr.evaluation.recall import Recall, as_table
    from vclr.evaluation.results import evaluate_results

    recall = Recall(annotations, parse_known(known), protocol.value, numbers("--max-dets", max_dets, int))
    values = evaluate_results(recall, results)
    print(json.dumps(values, indent=1) if as_json else as_table(values))


def robustness(
    annotations: Annotations,
    images: Images,
    weights: Annotated[
        list[Path], Option(help="A model's weights. Repeat it to compare models.", dir_okay=False)
    ],
    out: Annotated[Path, Option(help="The folder for robustness.json and two plots.", file_okay=False)],
    known: KnownClasses = "none",
    protocol: Protocols = Protocol.vclr,
    noise: Annotated[
        str, Option(help="Deviations of the parameters' noise.")
    ] = "0.001,0.002,0.003,0.005,0.01",
    severity: Annotated[int, Option(min=1, max=5, help="Of the distortions.")] = 3,
    max_dets: Annotated[int, Option(min=1, help="The cap on detections an image.")] = 100,
    limit: Annotated[int | None, Option(min=1, help="Test on only this many of the images.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Test models under noise in their parameters, and under low contrast, pixel noise, snow and frost."""
    from vclr.data.samples import find_files
    from vclr.evaluation.plots import plot_noise, plot_scores
    from vclr.evaluation.recall import Recall
    from vclr.evaluation.robustness import study
    from vclr.segmenter import Segmenter

    refuse_existing(
        [out / name for name in ("robustness.json", "parameter_noise.png", "distortions.png")], overwrite
    )
    deviations = numbers("--noise", noise, float)
    if not all(0 <= value < math.inf for value in deviations):
        raise InputError(f"--noise takes deviations of 0 or more, not {noise}")
    recall = Recall(annotations, parse_known(known), protocol.value, [max_dets])
    records = list(recall.images.values())[:limit]
    if all(item.known or item.crowd for image in records for item in image.instances):
        raise InputError(f"the first {limit} images have no novel object; raise --limit")
    sources = [
        (image, files.image) for image, files in zip(records, find_files(records, images, []), strict=True)
    ]
    distinct = len({path.stem for path in weights}) == len(weights)
    models = {path.stem if distinct else str(path): Segmenter(path) for path in weights}
    studies = {
        name: study(model, recall, sources, deviations, severity, seed) for name, model in models.items()
    }
    settings = {"protocol": protocol.value, "images": len(sources), "severity": severity, "seed": seed}
    write_json(
        out / "robustness.json", {**format_header("robustness", 1), "settings": settings, "models": studies}
    )
    plot_noise(studies, f"bbox/AR@{max_dets}", out / "parameter_noise.png")
    plot_scores(studies, out / "distortions.png")
    print(f"wrote robustness.json, parameter_noise.png and distortions.png to {out}")
