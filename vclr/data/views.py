"""Appearance-invariant views of a folder of images: colourised depth, edge maps, and their folders."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image
from torchvision.transforms.functional import to_tensor

from shapefirst.cli import progress
from shapefirst.errors import InputError
from shapefirst.files import (
    check_header,
    check_same_settings,
    format_header,
    read_json,
    remove_drafts,
    write_json,
)
from shapefirst.images import find_images, name_key, read_image, write_image
from shapefirst.layers import use_fast_linears
from shapefirst.runtime import default_device, gather, rank, world_size

HEADER = format_header("views", 1)
View = Callable[[Image.Image], Image.Image]


def colourise(depth: np.ndarray, colormap: str = "magma_r") -> Image.Image:
    """Turn depth (H, W), in any unit, into RGB; the colours span its 2nd to 85th percentile."""
    near, far = np.percentile(depth, (2, 85))
    scaled = np.clip((depth - near) / max(far - near, 1e-12), 0, 1)
    return Image.fromarray(colormaps[colormap](scaled, bytes=True)[..., :3])


def depth_view(model_name: str, colormap: str) -> View:
    """Load a transformers depth model, by hub id or folder, as a function from an image to its view."""
    if colormap not in colormaps:
        raise InputError(f"{colormap!r} is not a Matplotlib colour map; try magma_r or gray_r")
    try:
        from transformers import AutoImageProcessor, AutoModelForDepthEstimation
    except ImportError as error:
        raise InputError("depth views need transformers: pip install 'shapefirst[depth-views]'") from error
    device = default_device()
    try:
        processor = AutoImageProcessor.from_pretrained(model_name)
        model = AutoModelForDepthEstimation.from_pretrained(model_name).to(device).eval()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {model_name} as a depth model: {error}") from error

    use_fast_linears(model)

    @torch.inference_mode()
    def view(image: Image.Image) -> Image.Image:
        outputs = model(**processor(image, return_tensors="pt").to(device))
        (result,) = processor.post_process_depth_estimation(outputs, [(image.height, image.width)])
        depth = result["predicted_depth"].reshape(image.height, image.width)
        return colourise(depth.float().cpu().numpy(), colormap)

    return view


@torch.inference_mode()
def edge_view(image: Image.Image) -> Image.Image:
    """Canny edges, white on black, of the size of `image`. A wide blur keeps most texture out."""
    from kornia.filters import canny

    _, edges = canny(to_tensor(image)[None].to(default_device()), kernel_size=9, sigma=(2.0, 2.0))
    return Image.fromarray(edges[0, 0].mul(255).byte().cpu().numpy())


def index_by_key(folder: Path) -> dict[str, Path]:
    """The images in `folder` by `name_key`."""
    index: dict[str, Path] = {}
    for name, path in find_images([folder]).items():
        if index.setdefault(name_key(name), path) != path:
            raise InputError(f"{index[name_key(name)]} and {path} differ only in suffix; rename one")
    return index


def find_views(folder: Path, names: Sequence[str]) -> list[Path]:
    """The view in `folder` of each image name, in any image format. A missing one is an error."""
    index = index_by_key(folder)
    if missing := [name for name in names if name_key(name) not in index]:
        raise InputError(
            f"{folder} lacks the views of {len(missing)} images, first {missing[0]}; run `vclr views`"
        )
    return [index[name_key(name)] for name in names]


def write_views(images: Path, out: Path, load_view: Callable[[], View], settings: Mapping[str, Any]) -> int:
    """Write `out/<key>.png` for each image that has none yet, and return how many were written.

    `settings` describe the view. They are kept in `out/views.json`, so that a folder never mixes two kinds.
    The ranks share the work.
    """
    if out.resolve().is_relative_to(images.resolve()):
        raise InputError(f"the output {out} lies inside the image folder {images}; put it beside it")
    sources = index_by_key(images)
    record = out / "views.json"
    if record.exists():
        stored = read_json(record)
        check_header(record, stored, HEADER)
        check_same_settings(out, stored["settings"], settings)
    elif out.exists() and any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} holds files that `vclr views` did not write; choose an empty folder")
    missing = [key for key in sources if not (out / f"{key}.png").exists()]
    remove_drafts(out)
    gather(None)  # no rank writes before all have looked
    if own := missing[rank() :: world_size()]:
        view = load_view()
        write_json(record, {**HEADER, "settings": dict(settings)})
        for key in progress(own, "views"):
            write_image(out / f"{key}.png", view(read_image(sources[key])))
    gather(None)
    return len(missing)
