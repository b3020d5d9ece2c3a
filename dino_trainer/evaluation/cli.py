"""`dino-trainer eval`. Each probe prints one JSON object."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapefirst.cli import Overwrite, new_app, progress
from shapefirst.errors import InputError
from shapefirst.files import is_output, refuse_existing

app = new_app("Probe a frozen backbone.")


class DepthLayout(str, Enum):
    nyu = "nyu"
    kitti = "kitti"
    folder = "folder"


class SegmentationLayout(str, Enum):
    ade20k = "ade20k"
    voc = "voc"
    cityscapes = "cityscapes"


Weights = Annotated[str, Option(help="A run's folder, an export, a released file, a hub id, or a timm name.")]
Untrained = Annotated[bool, Option("--untrained", help="Use random weights of that architecture.")]
Classes = Annotated[str, Option(help="One folder for each class; or shards, or a dataset string.")]
Root = Annotated[Path, Argument(help="The dataset's folder.", exists=True, file_okay=False)]
_ALIGNED = "Smaller patches than 16 get fewer pixels, for as many tokens."
Side = Annotated[int, Option(min=16, max=2048, help=f"The shorter side in pixels. {_ALIGNED}")]
Width = Annotated[int | None, Option(min=16, max=4096, help=f"In pixels, if not the layout's. {_ALIGNED}")]
Steps = Annotated[int, Option(min=1, help="Of 16 images each.")]


@app.command()
def knn(
    weights: Weights, train: Classes, val: Classes, size: Side = 256, untrained: Untrained = False
) -> None:
    """k-NN classification of class tokens."""
    from dino_trainer.data.sources import open_source
    from dino_trainer.evaluation.classification import knn
    from dino_trainer.evaluation.encoder import Encoder

    sources = open_source(train), open_source(val)
    print(json.dumps(knn(Encoder(weights, untrained=untrained), *sources, size)))


@app.command()
def linear(
    weights: Weights,
    train: Classes,
    val: Classes,
    size: Side = 256,
    epochs: Annotated[int, Option(min=1)] = 10,
    batch: Annotated[int, Option(min=1)] = 1024,
    augment: Annotated[bool, Option(help="Random crops. Without them the backbone runs once.")] = True,
    untrained: Untrained = False,
) -> None:
    """Linear classification of class tokens, over a grid of rates and weight decays."""
    from dino_trainer.data.sources import open_source
    from dino_trainer.evaluation.classification import linear
    from dino_trainer.evaluation.encoder import Encoder

    sources, encoder = (open_source(train), open_source(val)), Encoder(weights, untrained=untrained)
    print(json.dumps(linear(encoder, *sources, size=size, epochs=epochs, batch=batch, augment=augment)))


@app.command()
def depth(
    root: Root,
    weights: Weights,
    layout: Annotated[DepthLayout, Option()],
    depth_scale: Annotated[float, Option(min=1e-3, help="For the folder layout: units a metre.")] = 1000,
    max_depth: Annotated[float, Option(min=0.01, help="For the folder layout: in metres.")] = 10,
    width: Width = None,
    steps: Steps = 10_000,
    untrained: Untrained = False,
) -> None:
    """Depth from one linear layer on the patch tokens."""
    from dino_trainer.evaluation.datasets import depth_dataset
    from dino_trainer.evaluation.dense import linear_depth
    from dino_trainer.evaluation.encoder import Encoder

    data = depth_dataset(root, layout.value, depth_scale, max_depth)
    print(json.dumps(linear_depth(Encoder(weights, untrained=untrained), data, width=width, steps=steps)))


@app.command()
def segmentation(
    root: Root,
    weights: Weights,
    layout: Annotated[SegmentationLayout, Option()],
    width: Width = None,
    steps: Steps = 10_000,
    untrained: Untrained = False,
) -> None:
    """Semantic segmentation from one linear layer on the patch tokens."""
    from dino_trainer.evaluation.datasets import segmentation_dataset
    from dino_trainer.evaluation.dense import linear_segmentation
    from dino_trainer.evaluation.encoder import Encoder

    data, encoder = segmentation_dataset(root, layout.value), Encoder(weights, untrained=untrained)
    print(json.dumps(linear_segmentation(encoder, data, width=width, steps=steps)))


@app.command()
def video(root: Root, weights: Weights, size: Side = 480, untrained: Untrained = False) -> None:
    """J&F of first masks propagated through videos, in DAVIS's or YouTube-VOS's layout."""
    from dino_trainer.evaluation.encoder import Encoder
    from dino_trainer.evaluation.video import video_segmentation

    print(json.dumps(video_segmentation(Encoder(weights, untrained=untrained), root, size)))


@app.command()
def pca(
    images: Annotated[list[Path], Argument(help="Image files or folders.")],
    weights: Weights,
    out: Annotated[Path, Option(help="The folder for the pictures.", file_okay=False)],
    size: Side = 512,
    overwrite: Overwrite = False,
) -> None:
    """Pictures of the patch features' first three principal components."""
    from dino_trainer.evaluation.encoder import Encoder
    from dino_trainer.evaluation.pca import pca_picture
    from shapefirst.images import find_images, read_image, write_image

    jobs = {
        out / f"{name}.pca.png": path
        for name, path in find_images(images).items()
        if not is_output(path, out, ".pca.png")
    }
    refuse_existing(jobs, overwrite)
    encoder = Encoder(weights)
    for target, source in progress(list(jobs.items()), "pictures"):
        write_image(target, pca_picture(encoder, read_image(source), size))
    print(json.dumps({"pictures": len(jobs)}))


@app.command()
def track(
    frames: Annotated[Path, Argument(help="A folder of frames.", exists=True, file_okay=False)],
    weights: Weights,
    out: Annotated[Path, Option(help="The .gif or .webp file to write.", dir_okay=False)],
    point: Annotated[
        list[str] | None, Option(help="X,Y in the first frame. Three are chosen by default.")
    ] = None,
    size: Side = 480,
    fps: Annotated[float, Option(min=0.1, max=50)] = 12,
    plugin: Annotated[str, Option(help="What finds the boundary tokens.")] = "dinov2_boundary",
    overwrite: Overwrite = False,
) -> None:
    """Follow boundary tokens through a video. Prints their pixels in each frame."""
    from dino_trainer.evaluation.encoder import Encoder
    from dino_trainer.evaluation.tracking import track
    from dino_trainer.registry import Registry
    from shapefirst.files import replacing
    from shapefirst.images import find_video_frames

    if out.suffix.lower() not in (".gif", ".webp"):
        raise InputError(f"--out must name a .gif or a .webp file, not {out}")
    refuse_existing([out], overwrite, files := find_video_frames(frames))
    try:
        points = [(float(x), float(y)) for x, y in (text.split(",") for text in point or ())]
    except ValueError as error:
        raise InputError(f"--point takes X,Y in pixels, not {point}") from error
    (registry := Registry()).add_plugins([plugin])
    if registry.boundaries is None:
        raise InputError(f"the plugin {plugin} finds no boundary tokens")
    encoder = Encoder(weights)
    places, pictures = zip(
        *track(encoder, registry.boundaries(encoder.pretrained), files, points, size), strict=True
    )
    with replacing(out) as draft:
        pictures[0].save(draft, save_all=True, append_images=pictures[1:], duration=round(1000 / fps), loop=0)
    print(json.dumps({"points": [some.round().int().tolist() for some in places]}))
