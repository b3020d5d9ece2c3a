"""The `dinov2-boundary` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from shapefirst.cli import new_app, progress, run
from shapefirst.errors import InputError

app = new_app("Look at what masked boundary modeling finds in images.")


@app.command()
def lines(
    images: Annotated[list[Path], Argument(help="Image files or folders.")],
    out: Annotated[Path, Option(help="The JSON file to write.", dir_okay=False)],
    size: Annotated[
        int, Option(min=16, max=2048, help="The side, in pixels, to squash each image to.")
    ] = 256,
    weights: Annotated[
        Path | None,
        Option(help="A teacher.safetensors. Without it the field is untrained.", exists=True, dir_okay=False),
    ] = None,
    overlays: Annotated[
        Path | None,
        Option(help="A folder for pictures of corners, segments and forced tokens.", file_okay=False),
    ] = None,
) -> None:
    """Write each image's validated line segments, in its original pixels."""
    from dinov2_boundary.lines import LineFinder
    from shapefirst.files import write_json
    from shapefirst.images import find_images, read_image, write_image

    if out.suffix.lower() != ".json":
        raise InputError(f"--out must name a .json file, not {out}")
    sources, finder = find_images(images), LineFinder(size, weights)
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


def main() -> None:
    run(app)
