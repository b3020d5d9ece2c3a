"""The `dinov2-boundary` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from shapefirst.cli import Overwrite, new_app, progress, run
from shapefirst.errors import InputError
from shapefirst.files import is_output, refuse_existing
from shapefirst.versions import PRETRAINING

app = new_app(
    "Look at what masked boundary modeling finds in images, or run it in a DINOv2 checkout.", PRETRAINING
)


class Tool(str, Enum):
    train = "train"
    knn = "knn"


@app.command()
def lines(
    images: Annotated[list[Path], Argument(help="Image files or folders.")],
    out: Annotated[Path, Option(help="The JSON file to write.", dir_okay=False)],
    size: Annotated[
        int, Option(min=16, max=2048, help="The side, in pixels, to squash each image to.")
    ] = 256,
    weights: Annotated[
        Path | None,
        Option(help="A teacher export or a run's folder. Without it the field is untrained.", exists=True),
    ] = None,
    overlays: Annotated[
        Path | None,
        Option(help="A folder for pictures of corners, segments and forced tokens.", file_okay=False),
    ] = None,
    corners: Annotated[
        str | None, Option(help="vit or shi_tomasi, in place of the weights' own choice.")
    ] = None,
    evidence: Annotated[
        str | None, Option(help="Validate from the image, or from the model's own field.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write each image's validated line segments, in its original pixels."""
    from dinov2_boundary.lines import LineFinder
    from shapefirst.files import write_json
    from shapefirst.images import find_images, read_image, write_image

    if out.suffix.lower() != ".json":
        raise InputError(f"--out must name a .json file, not {out}")
    changes = {name: value for name, value in (("corners", corners), ("evidence", evidence)) if value}
    sources = {
        name: path
        for name, path in find_images(images).items()
        if not is_output(path, overlays, ".lines.png")
    }
    refuse_existing([out, *(overlays / f"{name}.lines.png" for name in sources if overlays)], overwrite)
    finder = LineFinder(size, weights, **changes)
    records: list[dict[str, Any]] = []
    for name in progress(list(sources), "lines"):
        image = read_image(sources[name])
        segments = finder(image)
        records.append(
            {
                "file_name": name,
                "width": image.width,
                "height": image.height,
                "lines": finder.lines(image, segments),
            }
        )
        if overlays is not None:
            write_image(overlays / f"{name}.lines.png", finder.picture(image, segments))
    write_json(out, records)
    print(f"{out}: {sum(len(record['lines']) for record in records)} segments in {len(records)} images")


@app.command()
def sample(
    image: Annotated[Path, Argument(exists=True, dir_okay=False)],
    out: Annotated[Path, Option(help="The .png file to write.", dir_okay=False)],
    size: Annotated[int, Option(min=16, max=2048, help="The side, in pixels, of each panel.")] = 512,
    overwrite: Overwrite = False,
) -> None:
    """Draw what random fields decode into, with and without the image's level lines to guide them."""
    from dinov2_boundary.sampling import sampling_picture
    from shapefirst.images import read_image, write_image

    if out.suffix.lower() != ".png":
        raise InputError(f"--out must name a .png file, not {out}")
    refuse_existing([out], overwrite, [image])
    write_image(out, sampling_picture(read_image(image), size))


@app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})
def dinov2(
    context: Context,
    checkout: Annotated[Path, Argument(help="Of facebookresearch/dinov2.", exists=True, file_okay=False)],
    tool: Annotated[Tool, Argument(help="Its own arguments follow.")],
) -> None:
    """Run a DINOv2 checkout's training loop with the plugins that its YAML names, or its k-NN tool."""
    from dinov2_boundary.upstream.launch import launch

    launch(checkout, tool.value, context.args)


def main() -> None:
    run(app)
