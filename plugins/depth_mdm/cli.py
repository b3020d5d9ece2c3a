"""The `depth-mdm` command. Heavy imports wait until a subcommand runs, so that `--help` is quick."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from shapefirst.cli import Overwrite, new_app, run
from shapefirst.errors import InputError
from shapefirst.files import refuse_existing, write_json
from shapefirst.journal import work_through
from shapefirst.versions import PRETRAINING

if TYPE_CHECKING:
    from depth_mdm.frames import Frame

app = new_app(
    "Complete depth from colour, score a model, and make training data. Training is dino-trainer's.",
    PRETRAINING,
)

_FRAMES = "A folder of frames, or their index."
Weights = Annotated[str, Option(help="A run's folder or export, or LingBot-Depth by hub id or path.")]
Scale = Annotated[
    float | None, Option(min=1e-3, help="Units a metre. By default 1000 in integers, 1 in floats.")
]
Tokens = Annotated[int | None, Option(help="For an image, if not the model's own number.")]
Half = Annotated[bool | None, Option("--half/--full", help="bf16 or float32. By default bf16 on a GPU only.")]
Baseline = Annotated[float, Option(min=1e-3, help="Between the two cameras, in metres.")]


def _check_outputs(frames: "list[Frame]", outputs: list[Path]) -> None:
    refuse_existing(
        outputs, True, (path for frame in frames for path in (frame.rgb, frame.depth, frame.truth))
    )
    if len(set(outputs)) < len(outputs):
        raise InputError("two frames differ only in their suffix or occur twice, and would share an output")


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
    from depth_mdm.completer import Completer
    from depth_mdm.frames import Frame, find_frames, read_intrinsics
    from depth_mdm.outputs import output_files, write_completion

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
    files = {frame: output_files(frame, out if rgb else out / f"{frame.name}.png") for frame in found}
    _check_outputs(found, outputs := [path for frame in found for path in files[frame]])
    completer = cache(lambda: Completer(weights, tokens=tokens, half=half))

    def work(frame: Frame) -> None:
        write_completion(completer(), frame, files[frame])

    if rgb:
        refuse_existing(outputs, overwrite)
        work(found[0])
    else:
        work_through(found, work, out, (weights, tokens, half), list(files.values()), overwrite)
    print(f"{out}: {len(found)} completed")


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
    from depth_mdm.frames import find_frames
    from depth_mdm.training_data import simulate_frame, simulated_files

    found = find_frames(frames, depth_scale)
    index, outputs = out / "index.json", [simulated_files(frame, out) for frame in found]
    _check_outputs(found, [path for paths in outputs for path in paths])
    refuse_existing([index], True, [frames, frames / "index.json"])
    work_through(
        list(enumerate(found)),
        lambda job: simulate_frame(job[1], out, baseline, seed=job[0]),
        out,
        baseline,
        [*outputs, [index]],
        overwrite,
        lambda entries: write_json(index, entries, indent=1),
    )
    print(f"{out}: {len(found)} frames")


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
    from depth_mdm.frames import Frame
    from depth_mdm.training_data import match_pair
    from shapefirst.images import find_images

    pairs = [
        Frame(name, path, right / name if right.is_dir() else right)
        for name, path in find_images([left]).items()
    ]
    targets = [(out / pair.name).with_suffix(".png") for pair in pairs]
    _check_outputs(pairs, targets)
    camera, jobs = (focal, baseline, nearest), list(zip(pairs, targets, strict=True))
    work_through(
        jobs, lambda job: match_pair(*job, *camera), out, camera, [[target] for target in targets], overwrite
    )
    print(f"{out}: {len(targets)} depth maps")


def main() -> None:
    run(app)
