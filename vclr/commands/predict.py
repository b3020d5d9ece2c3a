"""With trained weights: export them, and segment photos."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shapefirst.cli import Overwrite, progress
from shapefirst.files import is_output, refuse_existing, write_json
from vclr.commands.options import numbers

_WEIGHTS = "An export, a checkpoint of either host, or one of the authors'."


def export(
    checkpoint: Annotated[Path, Argument(help=_WEIGHTS, dir_okay=False)],
    out: Annotated[Path, Option(help="The safetensors file to write.", dir_okay=False)],
    overwrite: Overwrite = False,
) -> None:
    """Write the predicting branch of a checkpoint as safetensors that need no host and no config."""
    from vclr.weights import files

    refuse_existing([out], overwrite, [checkpoint])
    files.export(checkpoint, out)
    print(f"wrote {out}")


def segment(
    images: Annotated[list[Path], Argument(help="Image files, or folders that are searched at every depth.")],
    weights: Annotated[Path, Option(help=_WEIGHTS, dir_okay=False)],
    out: Annotated[Path, Option(help="The folder for results.json and the overlays.", file_okay=False)],
    size: Annotated[
        str | None, Option(help="SHORT,LONG: the sides to resize to, if not the model's own.")
    ] = None,
    top: Annotated[int, Option(min=1, help="Detections kept an image.")] = 100,
    draw_score: Annotated[
        float, Option(min=0, max=1, help="The least score of a mask in an overlay.")
    ] = 0.45,
    overlays: Annotated[bool, Option(help="Write NAME.masks.jpg for each image.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Find the objects in images. Writes overlays, and results.json in COCO's format."""
    from shapefirst.images import find_images, read_image, write_image
    from vclr.evaluation.results import as_results
    from vclr.overlay import overlay
    from vclr.segmenter import Segmenter

    sides = None if size is None else numbers("--size", size, int)
    found_images = find_images(images).items()
    sources = {name: path for name, path in found_images if not is_output(path, out, ".masks.jpg")}
    pictures = [out / f"{name}.masks.jpg" for name in sources if overlays]
    refuse_existing([out / "results.json", *pictures], overwrite)
    segmenter, results = Segmenter(weights, size=sides), []
    for name, image_id in progress(list(zip(sources, _image_ids(list(sources)), strict=True)), "segmenting"):
        image = read_image(sources[name])
        found = segmenter(image)[:top]
        results += as_results(found, image_id, name)
        if overlays:
            write_image(out / f"{name}.masks.jpg", overlay(image, found[found.scores >= draw_score]))
    write_json(out / "results.json", results)
    print(f"wrote {len(results)} detections in {len(sources)} images to {out / 'results.json'}")


def _image_ids(names: list[str]) -> list[int]:
    """The files' own numbers if they are named by distinct ones, as COCO's are, and otherwise 1, 2, 3, …."""
    ids = [int(stem) for name in names if (stem := Path(name).stem).isdecimal()]
    return ids if len(set(ids)) == len(names) else list(range(1, len(names) + 1))
