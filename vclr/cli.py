"""The `vclr` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from shapefirst.cli import new_app, run

app = new_app("Prepare data for v-CLR. An interrupted command goes on where it stopped.")

Images = Annotated[Path, Argument(help="A folder of images, searched at every depth.", file_okay=False)]


class ViewKind(str, Enum):
    depth = "depth"
    edge = "edge"


@app.command()
def views(
    images: Images,
    out: Annotated[Path, Option(help="The folder for the views: one PNG for each image.")],
    kind: ViewKind = ViewKind.depth,
    model: Annotated[str, Option(help="A transformers depth model: hub id or folder.")] = (
        "Intel/zoedepth-nyu-kitti"
    ),
    colormap: Annotated[str, Option(help="A Matplotlib colour map for depth.")] = "magma_r",
) -> None:
    """Write a colourised depth map or an edge map of each image."""
    from vclr.data.views import depth_view, edge_view, write_views

    if kind is ViewKind.depth:
        settings = {"kind": kind.value, "model": model, "colormap": colormap}
        written = write_views(images, out, lambda: depth_view(model, colormap), settings)
    else:
        written = write_views(images, out, lambda: edge_view, {"kind": kind.value})
    print(f"{out} is complete: {written} new {kind.value} views")


@app.command()
def propose(
    images: Images,
    out: Annotated[Path, Option(help="The COCO-style JSON file to write.", dir_okay=False)],
    model: Annotated[str, Option(help="A self-supervised timm ViT.")] = "vit_small_patch16_224.dino",
    size: Annotated[int, Option(min=64, max=1024, help="The side, in pixels, that the ViT sees.")] = 480,
    cuts: Annotated[int, Option(min=1, help="Normalised cuts an image.")] = 3,
    threshold: Annotated[float, Option(min=-1, max=1, help="The cosine that joins two patches.")] = 0.15,
    nms_iou: Annotated[float, Option(min=0, max=1, help="The box IoU that marks a duplicate.")] = 0.7,
    top: Annotated[int, Option(min=1, help="Proposals kept an image.")] = 10,
) -> None:
    """Find class-agnostic object masks with MaskCut, without labels."""
    from vclr.data.maskcut import MaskCut
    from vclr.data.proposals import write_proposals

    options: dict[str, Any] = dict(size=size, cuts=cuts, threshold=threshold, nms_iou=nms_iou, top=top)
    written = write_proposals(
        images, out, lambda: MaskCut(MaskCut.load_model(model), **options), {"model": model, **options}
    )
    print(f"{out} is complete: {written} new images")


def main() -> None:
    run(app)
