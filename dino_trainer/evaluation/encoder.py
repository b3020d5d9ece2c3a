"""Any backbone as a frozen function from images to features."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms.v2.functional import normalize, pil_to_tensor

from dino_trainer.pretrained import read_pretrained, timm_model
from shapefirst.cli import progress
from shapefirst.errors import InputError
from shapefirst.layers import use_fast_linears
from shapefirst.runtime import default_device, usable_cores


class Encoder:
    """`weights` is whatever `student.pretrained_weights` takes, or any model of timm.

    If `untrained`, the same architecture has seeded random weights, as a floor for a probe.
    """

    def __init__(self, weights: str, *, untrained: bool = False) -> None:
        self.device = default_device()
        in_timm = timm.is_model(weights) or weights.startswith(("hf-hub:", "local-dir:"))
        self.pretrained = None if in_timm and not Path(weights).exists() else read_pretrained(weights)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.network: Any = (
                self.pretrained.backbone(load=not untrained) if self.pretrained else _Timm(weights, untrained)
            )
        self.patch: int = self.network.patch_size
        self.network.to(self.device).eval().requires_grad_(False)
        if self.device.type == "cpu":
            use_fast_linears(self.network)

    def aligned(self, side: int) -> int:
        """The side in pixels that gives as many tokens as `side` does with patches of 16."""
        return round(side / 16) * min(self.patch, 16)

    def pixels(self, image: Image.Image, size: tuple[float, float]) -> Tensor:
        """`image` as uint8 (3, H, W), resized to the whole patches nearest to `size` (width, height)."""
        width, height = (max(1, round(side / self.patch)) * self.patch for side in size)
        return pil_to_tensor(image.resize((width, height), Image.Resampling.BICUBIC))

    def shorter(self, image: Image.Image, side: int) -> Tensor:
        """The same, in its own shape and with a shorter side of `aligned(side)`."""
        scale = self.aligned(side) / min(image.size)
        return self.pixels(image, (image.width * scale, image.height * scale))

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The float32 class token (B, D) and patch tokens (B, h, w, D) of uint8 RGB (B, 3, H, W)."""
        with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
            classes, patches = self.network(images.to(self.device) / 255)
        return classes.float(), patches.float().unflatten(1, (-(-images.shape[2] // self.patch), -1))


class _Timm(torch.nn.Module):
    """A model of timm with `Backbone`'s call. Without a class token, the mean of its patches stands in."""

    def __init__(self, name: str, untrained: bool) -> None:
        super().__init__()
        try:
            self.model: Any = timm_model(name, pretrained=not untrained, dynamic_img_size=True)
        except TypeError:  # it takes any size already, or only its own
            self.model = timm_model(name, pretrained=not untrained)
        last = self.model.feature_info[-1]
        self.name, self.patch_size = name, last["reduction"]

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        model, settings = self.model, self.model.pretrained_cfg
        if hasattr(model, "set_input_size") and not getattr(model, "dynamic_img_size", False):
            model.set_input_size(img_size=tuple(images.shape[2:]))
        try:
            features = model.forward_features(normalize(images, settings["mean"], settings["std"]))
        except AssertionError as error:
            raise InputError(
                f"{self.name} cannot take images of {tuple(images.shape[2:])} pixels: {error}"
            ) from error
        if features.ndim == 4:
            last = str(getattr(model, "output_fmt", "NCHW")).endswith("NHWC")
            features = features.flatten(1, 2) if last else features.flatten(2).mT
        patches = features[:, getattr(model, "num_prefix_tokens", 0) :]
        return features[:, 0] if getattr(model, "cls_token", None) is not None else patches.mean(1), patches


class _Items(Dataset[Any]):
    def __init__(self, load: Callable[[int], Any], count: int) -> None:
        self.load, self.count = load, count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.load(index)


def loaded(load: Callable[[int], Any], count: int, description: str, batch: int | None = 64) -> Iterator[Any]:
    """`load(0)` to `load(count − 1)` in batches, or one by one, under a progress bar.

    Worker processes do the loading if a GPU does the encoding.
    """
    workers = min(16, usable_cores()) if default_device().type == "cuda" else 0
    start = "fork" if workers else None  # `load` is a closure, which no other start method can send
    return iter(
        progress(
            DataLoader(_Items(load, count), batch, num_workers=workers, multiprocessing_context=start),
            description,
        )
    )


def unit(features: Tensor) -> Tensor:
    """`features` (..., D) at length 1."""
    return F.normalize(features, dim=-1)
