"""Before training: views, proposals and splits."""

import hashlib
from collections.abc import Callable
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from shapefirst.cli import Overwrite
from shapefirst.errors import InputError
from shapefirst.files import refuse_existing, write_json
from vclr.commands.options import Annotations, Images, KnownClasses, NmsIou, Top
from vclr.data.classes import parse_known


class ViewKind(str, Enum):
    depth = "depth"
    style = "style"
    edge = "edge"


def _over_ranks(work: Callable[[], int], out: Path, what: str) -> None:
    from shapefirst.runtime import launched_ranks, rank

    with launched_ranks(trains=False):
        written = work()
        if rank() == 0:
            print(f"{out} is complete: {written} new {what}")


def views(
    images: Images,
    out: Annotated[Path, Option(help="The folder for the views: one PNG for each image.")],
    kind: ViewKind = ViewKind.depth,
    model: Annotated[str, Option(help="A transformers depth model: hub id or folder.")] = (
        "Intel/zoedepth-nyu-kitti"
    ),
    colormap: Annotated[str, Option(help="A Matplotlib colour map for depth.")] = "magma_r",
    paintings: Annotated[
        Path | None, Option(help="A folder of pictures that lend styles their colours.")
    ] = None,
) -> None:
    """Write a depth, stylised or edge view of each image. It resumes, and runs under torchrun."""
    from shapefirst.images import find_images
    from vclr.data.style import style_view
    from vclr.data.views import View, depth_view, edge_view, write_views

    if paintings is not None and kind is not ViewKind.style:
        raise InputError("--paintings goes with --kind style")
    pictures = list(find_images([paintings]).values()) if paintings else []
    choices: dict[ViewKind, tuple[Callable[[], View], dict[str, Any]]] = {
        ViewKind.depth: (partial(depth_view, model, colormap), {"model": model, "colormap": colormap}),
        ViewKind.style: (lambda: partial(style_view, paintings=pictures), {"paintings": len(pictures)}),
        ViewKind.edge: (lambda: edge_view, {}),
    }
    load, settings = choices[kind]
    _over_ranks(
        partial(write_views, images, out, load, {"kind": kind.value, **settings}), out, f"{kind.value} views"
    )


def propose(
    images: Images,
    out: Annotated[Path, Option(help="The COCO-style JSON file to write.", dir_okay=False)],
    model: Annotated[str, Option(help="A self-supervised timm ViT.")] = "vit_small_patch16_224.dino",
    size: Annotated[int, Option(min=64, max=1024, help="The side, in pixels, that the ViT sees.")] = 480,
    cuts: Annotated[int, Option(min=1, help="Normalised cuts an image.")] = 3,
    threshold: Annotated[float, Option(min=-1, max=1, help="The cosine that joins two patches.")] = 0.15,
    nms_iou: NmsIou = 0.7,
    top: Top = 10,
    weights: Annotated[
        Path | None, Option(help="Self-label with this trained model, not with MaskCut.")
    ] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="The least score of a self-made label.")] = 0.5,
) -> None:
    """Find object masks with MaskCut, or with a trained model. It resumes, and runs under torchrun."""
    from vclr.data.maskcut import MaskCut
    from vclr.data.proposals import Proposer, write_proposals
    from vclr.segmenter import self_labeller

    options: dict[str, Any] = dict(nms_iou=nms_iou, top=top)
    if weights is None:
        options.update(size=size, cuts=cuts, threshold=threshold)
    else:
        options.update(min_score=min_score)
        model = f"sha256:{hashlib.sha256(weights.read_bytes()).hexdigest()}"

    def load() -> Proposer:
        return self_labeller(weights, **options) if weights else MaskCut(MaskCut.load_model(model), **options)

    _over_ranks(partial(write_proposals, images, out, load, {"model": model, **options}), out, "images")


def import_proposals(
    source: Annotated[
        Path, Argument(help="CutLER's COCO results, or a COCO file of pseudo-labels.", dir_okay=False)
    ],
    out: Annotated[Path, Option(help="The proposal file to write.", dir_okay=False)],
    annotations: Annotated[Path | None, Option(help="The COCO file whose image ids the results use.")] = None,
    nms_iou: NmsIou = 0.7,
    top: Top = 10,
    overwrite: Overwrite = False,
) -> None:
    """Turn CutLER's JSON, or another detector's, into proposals."""
    from vclr.data import cutler

    refuse_existing([out], overwrite, [source, annotations])
    count = cutler.import_proposals(source, annotations, out, nms_iou=nms_iou, top=top)
    print(f"wrote {count} proposals to {out}")


def split(
    annotations: Annotations,
    known: KnownClasses,
    out: Annotated[Path, Option(help="The folder for known.json and novel.json.", file_okay=False)],
    collapse: Annotated[bool, Option("--collapse", help="Give each file one class, named object.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Split annotations into those of the known classes and those of the novel ones."""
    from vclr.data.split import split_annotations

    refuse_existing([out / "known.json", out / "novel.json"], overwrite, [annotations])
    for name, coco in split_annotations(annotations, parse_known(known), collapse).items():
        write_json(out / f"{name}.json", coco)
        print(f"{out / name}.json: {len(coco['categories'])} classes, {len(coco['annotations'])} annotations")
