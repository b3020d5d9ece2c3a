"""The files of a completed frame: depth, validity, a picture and a point cloud."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image

from depth_mdm.completer import Completer
from depth_mdm.frames import Frame, Intrinsics
from shapefirst.depth import Depth, read_values, write_depth
from shapefirst.files import replacing
from shapefirst.images import write_image

_VERTEX = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3)])


def output_files(frame: Frame, depth: Path) -> list[Path]:
    """`depth`, and beside it the validity, the picture, and the cloud if `frame` has intrinsics."""
    endings = (".valid.png", ".picture.jpg", ".ply")[: 2 + bool(frame.intrinsics)]
    return [depth, *(depth.with_suffix(ending) for ending in endings)]


def write_completion(completer: Completer, frame: Frame, files: list[Path]) -> None:
    """Complete `frame` into its `output_files`, in its own units."""
    (target, mask, picture, *cloud), (image, given, _) = files, replace(frame, truth=None).read()
    metres, valid = completer(image, given)
    # Float metres do not fit whole numbers, so they become millimetres.
    units = (
        frame.units if frame.units and frame.depth and read_values(frame.depth).dtype.kind != "f" else 1000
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


def side_by_side(image: Image.Image, given: Depth | None, metres: np.ndarray) -> Image.Image:
    """The colour, the `given` depth with black holes, and the completed `metres` (H, W), on one scale."""
    near, far = np.log(np.percentile(metres, (2, 98)))
    panels = [np.asarray(image)]
    for depth in filter(None, (given, Depth(metres, metres > 0))):
        scaled = (np.log(np.where(depth.valid, depth.metres, 1)) - near) / max(far - near, 1e-6)
        panels.append(colormaps["Spectral"](scaled.clip(0, 1), bytes=True)[..., :3] * depth.valid[..., None])
    return Image.fromarray(np.concatenate(panels, 1))


def back_project(metres: np.ndarray, intrinsics: Intrinsics) -> np.ndarray:
    """Points (H, W, 3) in metres, with x to the right, y down and z ahead."""
    (fx, fy, cx, cy), (y, x) = intrinsics, np.indices(metres.shape)
    return np.stack([(x - cx) / fx * metres, (y - cy) / fy * metres, metres], 2)


def write_cloud(path: Path, image: Image.Image, depth: Depth, intrinsics: Intrinsics) -> None:
    """A binary PLY file of the valid pixels' coloured points."""
    vertices = np.empty(depth.valid.sum(), _VERTEX)
    vertices["xyz"], vertices["rgb"] = (
        back_project(depth.metres, intrinsics)[depth.valid],
        np.asarray(image)[depth.valid],
    )
    fields = [f"property float {axis}" for axis in "xyz"] + [
        f"property uchar {name}" for name in ("red", "green", "blue")
    ]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(vertices)}",
        *fields,
        "end_header\n",
    ]
    with replacing(path) as draft:
        draft.write_bytes("\n".join(header).encode() + vertices.tobytes())
