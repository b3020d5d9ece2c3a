"""The `depth-mdm` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shapefirst.cli import Overwrite, new_app, progress, run
from shapefirst.errors import InputError
from shapefirst.files import refuse_existing

if TYPE_CHECKING:
    from depth_mdm.frames import Frame

app = new_app(
    "Complete depth from colour, score a model, and make training data. Training is dino-trainer's."
)

_FRAMES = "A folder of frames, or their index."
Weights = Annotated[str, Option(help="A run's folder or export, or LingBot-Depth by hub id or path.")]
Scale = Annotated[
    float | None, Option(min=1e-3, help="Units a metre. By default 1000 in integers, 1 in floats.")
]
Tokens = Annotated[int | None, Option(help="For an image, if not the model's own number.")]
Half = Annotated[bool | None, Option("--half/--full", help="bf16 or float32. By default bf16 on a GPU only.")]
Baseline = Annotated[float, Option(min=1e-3, help="Between the two cameras, in metres.")]


def _outputs(frame: "Frame", depth: Path) -> list[Path]:
    """The files of one completed frame: depth, validity, picture, and a cloud if it has intrinsics."""
    endings = (".valid.png", ".picture.jpg", ".ply")[: 2 + bool(frame.intrinsics)]
    return [depth, *(depth.with_suffix(ending) for ending in endings)]


def _claim(frames: "list[Frame]", outputs: list[Path], overwrite: bool) -> None:
    inputs = {path.resolve() for frame in frames for path in (frame.rgb, frame.depth, frame.truth) if path}
    if taken := [path for path in outputs if path.resolve() in inputs]:
        raise InputError(f"{taken[0]} is an input; choose another --out")
    if len(set(outputs)) < len(outputs):
        raise InputError("two frames differ only in their suffix or occur twice, and would share an output")
    refuse_existing(outputs, overwrite)


@app.command()
def complete(
    weights: Weights,
    out: Annotated[Path, Option(help="A .png or .npy file for one frame, and a folder for many.")],
    frames: Annotated[Path | None, Argument(help=_FRAMES, exists=True)] = None,
    rgb: Annotated[Path | None, Option(help="One colour image.", exists=True, dir_okay=False)] = None,
    depth: Annotated[
        Path | None, Option(help="Its depth, if there is any.", exists=True, dir_okay=False)
    ] = None,
    intrinsics: Annotated[
        Path | None, Option(help="A camera matrix, for a point cloud.", exists=True, dir_okay=False)
    ] = None,
    depth_scale: Scale = None,
    tokens: Tokens = None,
    half: Half = None,
    overwrite: Overwrite = False,
) -> None:
    """Write dense depth in the input's units, with the validity mask, a picture and a point cloud."""
    from dataclasses import replace

    import numpy as np
    from PIL import Image

    from depth_mdm.completer import Completer
    from depth_mdm.frames import Frame, find_frames, read_intrinsics
    from depth_mdm.outputs import side_by_side, write_cloud
    from shapefirst.depth import Depth, read_values, write_depth
    from shapefirst.images import write_image

    if rgb and not frames:
        if out.suffix.lower() not in (".png", ".npy"):
            raise InputError(f"--out must name a .png or a .npy file, not {out}")
        found = [Frame(rgb.stem, rgb, depth, units=depth_scale)]
    elif frames and not (rgb or depth):
        found = find_frames(frames, depth_scale)
    else:
        raise InputError("give either a folder of frames, or --rgb with an optional --depth")
    if intrinsics:
        found = [replace(frame, intrinsics=read_intrinsics(intrinsics)) for frame in found]
    jobs = [(frame, _outputs(frame, out if rgb else out / f"{frame.name}.png")) for frame in found]
    _claim(found, [path for _, paths in jobs for path in paths], overwrite)
    completer = Completer(weights, tokens=tokens, half=half)
    for frame, (target, mask, picture, *cloud) in progress(jobs, "completing"):
        image, given, _ = replace(frame, truth=None).read()
        metres, valid = completer(image, given)
        # Float metres do not fit whole numbers, so they become millimetres.
        units = (
            frame.units
            if frame.units and frame.depth and read_values(frame.depth).dtype.kind != "f"
            else 1000
        )
        if beyond := write_depth(target, Depth(metres, np.ones_like(valid)), units):
            print(
                f"{target}: {beyond} pixels lie beyond 16 bits and were clipped; a .npy holds them",
                file=sys.stderr,
            )
        write_image(mask, Image.fromarray(valid.astype(np.uint8) * 255))
        write_image(picture, side_by_side(image, given, metres))
        if frame.intrinsics:
            write_cloud(cloud[0], image, Depth(metres, valid), frame.intrinsics)
    print(f"{out}: {len(jobs)} completed")


@app.command()
def evaluate(
    frames: Annotated[Path, Argument(help=_FRAMES, exists=True)],
    weights: Weights,
    depth_scale: Scale = None,
    tokens: Tokens = None,
    half: Half = None,
) -> None:
    """Print the errors on block masks, sparse points and raw sensors, beside those of plain fills."""
    from depth_mdm.completer import Completer
    from depth_mdm.evaluation import evaluate
    from depth_mdm.frames import find_frames

    found = find_frames(frames, depth_scale)
    print(json.dumps(evaluate(Completer(weights, tokens=tokens, half=half), found)))


@app.command()
def simulate(
    frames: Annotated[Path, Argument(help=f"{_FRAMES} Their depth is clean.", exists=True)],
    out: Annotated[Path, Option(help="The folder for the new depth and its index.", file_okay=False)],
    baseline: Baseline = 0.05,
    depth_scale: Scale = None,
    overwrite: Overwrite = False,
) -> None:
    """Make training frames whose depth has the faults of an active stereo camera."""
    import os

    import numpy as np

    from depth_mdm.frames import find_frames
    from depth_mdm.stereo import sensor_depth
    from shapefirst.depth import write_depth
    from shapefirst.files import write_json

    found, entries = find_frames(frames, depth_scale), []
    files = [[out / kind / f"{frame.name}.png" for kind in ("depth", "depth_gt")] for frame in found]
    _claim(found, [out / "index.json", *(path for paths in files for path in paths)], overwrite)
    for seed, frame in enumerate(progress(found, "matching")):
        image, depth, truth = frame.read()
        if (clean := truth or depth) is None:
            raise InputError(f"{frame.rgb} has no depth to start from")
        focal = frame.intrinsics[0] if frame.intrinsics else 0.8 * image.width
        units = min(1000, 60_000 // max(1.0, float(clean.metres.max())))  # as fine as 16 bits allow
        write_depth(
            files[seed][0], sensor_depth(image, clean, focal, baseline, np.random.default_rng(seed)), units
        )
        write_depth(files[seed][1], clean, units)
        paths = (os.path.relpath(path.resolve(), out.resolve()) for path in (frame.rgb, *files[seed]))
        entry = dict(zip(("rgb", "depth", "depth_gt"), paths, strict=True), depth_units_per_metre=units)
        entries.append(entry | dict(zip(("fx", "fy", "cx", "cy"), frame.intrinsics or (), strict=False)))
    write_json(out / "index.json", entries, indent=1)
    print(f"{out}: {len(entries)} frames")


@app.command()
def stereo(
    left: Annotated[Path, Argument(help="A rectified left image, or a folder of them.", exists=True)],
    right: Annotated[Path, Argument(help="The right one, or a folder with the same names.", exists=True)],
    out: Annotated[Path, Option(help="The folder for PNG files of millimetres.", file_okay=False)],
    focal: Annotated[float, Option(min=1, help="In pixels.")],
    baseline: Baseline,
    nearest: Annotated[float, Option(min=0.01, help="The least depth to look for, in metres.")] = 0.3,
    overwrite: Overwrite = False,
) -> None:
    """Make pseudo ground truth for the left camera, kept only where both views agree."""
    import numpy as np

    from depth_mdm.frames import Frame
    from depth_mdm.stereo import stereo_depth
    from shapefirst.depth import Depth, write_depth
    from shapefirst.images import find_images, read_image

    pairs = [
        Frame(name, path, right / name if right.is_dir() else right)
        for name, path in find_images([left]).items()
    ]
    targets = [(out / pair.name).with_suffix(".png") for pair in pairs]
    _claim(pairs, targets, overwrite)
    for pair, target in progress(list(zip(pairs, targets, strict=True)), "matching"):
        first, second = (
            np.array(read_image(Path(str(path))).convert("L")) for path in (pair.rgb, pair.depth)
        )
        metres, valid = stereo_depth(first, second, focal, baseline, nearest)
        write_depth(target, Depth(metres, valid & (metres < 65)))
    print(f"{out}: {len(targets)} depth maps")


def main() -> None:
    run(app)
