"""Training batches: crops that keep depth true, distorted colour, and hidden depth."""

import io
import math
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from PIL import Image
from scipy import ndimage
from torchvision.transforms.v2 import functional as T

from depth_mdm.frames import Frame
from depth_mdm.masking import hidden_tokens, outside_blocks, sparse_points
from depth_mdm.settings import DepthSettings
from dino_trainer.data.shuffle import shuffled
from dino_trainer.data.skipping import FAULTS, first_readable
from dino_trainer.meta_arch import Batches
from shapefirst.depth import Depth
from shapefirst.errors import InputError
from shapefirst.runtime import rank, world_size


def random_crop(
    image: Image.Image,
    depths: list[Depth],
    size: tuple[int, int],
    scale: list[float],
    random: np.random.Generator,
) -> tuple[Image.Image, list[Depth]]:
    """One window of all, resized to `size` (height, width) without stretching, and perhaps mirrored.

    That only changes the camera, so each depth stays the value that was measured, never a blend of two.
    """
    zoom = min(image.height / size[0], image.width / size[1]) * math.sqrt(random.uniform(scale[0], scale[1]))
    top, left = random.random(2) * np.maximum(
        0, [image.height - zoom * size[0], image.width - zoom * size[1]]
    )
    box = left, top, min(image.width, left + zoom * size[1]), min(image.height, top + zoom * size[0])
    image = image.resize(size[::-1], Image.Resampling.BILINEAR, box)
    rows, columns = (
        (start + (np.arange(count) + 0.5) * zoom).astype(int)
        for start, count in zip((top, left), size, strict=True)
    )
    if random.random() < 0.5:
        image, columns = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), columns[::-1]
    return image, [Depth(*(part[np.ix_(rows, columns)] for part in depth)) for depth in depths]


def distort(image: Image.Image, random: np.random.Generator) -> np.ndarray:
    """uint8 (H, W, 3) after colour jitter and perhaps motion blur, shot noise and JPEG's artefacts."""
    for adjust in (T.adjust_brightness, T.adjust_contrast, T.adjust_saturation):
        image = adjust(image, random.uniform(0.7, 1.3))
    pixels = np.array(T.adjust_hue(image, random.uniform(-0.05, 0.05)))
    if random.random() < 0.25:
        pixels = ndimage.uniform_filter1d(pixels, random.choice([3, 5]), axis=random.integers(2))
    if random.random() < 0.25:
        photons = random.uniform(1, 10)  # for each grey level
        pixels = (random.poisson(pixels * photons) / photons).clip(0, 255).astype(np.uint8)
    if random.random() < 0.25:
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=int(random.integers(20, 90)))
        pixels = np.array(Image.open(file))
    return pixels


class DepthBatches(Batches):
    """This rank's batch of B frames, by step number.

    A batch holds uint8 `images` (B, 3, H, W), and maps (B, H, W): the sensor's `metres` with its boolean
    `visible` pixels, and the `target` in metres, with where it was `measured` and each pixel's `weight`.
    """

    def __init__(self, frames: list[Frame], config: DictConfig, patch: int) -> None:
        self.frames, self.settings, self.patch = frames, DepthSettings(**config.mdm), patch
        self.size, self.seed = config.train.batch_size_per_gpu, config.train.seed
        self.rank, self.ranks, self.files = rank(), world_size(), len(frames)

    def __getitem__(self, step: int) -> dict[str, Any]:
        first = (step * self.ranks + self.rank) * self.size
        faults: list[str] = []
        samples = [self._sample(position, faults) for position in range(first, first + self.size)]
        batch = {
            name: torch.from_numpy(np.stack([sample[name] for sample in samples])) for name in samples[0]
        }
        return batch | ({FAULTS: faults} if faults else {})

    def _read(self, index: int) -> tuple[Image.Image, Depth, Depth | None]:
        image, sensor, truth = self.frames[index].read()
        if sensor is None:
            raise InputError(f"{self.frames[index].rgb} has no depth to train on")
        return image, sensor, truth

    def _sample(self, position: int, faults: list[str]) -> dict[str, np.ndarray]:
        settings, random = self.settings, np.random.default_rng([self.seed, position])
        index = shuffled(position, self.files, self.seed)
        image, sensor, truth = first_readable(self._read, index, self.files, faults)
        size = settings.grid[0] * self.patch, settings.grid[1] * self.patch
        image, (sensor, target) = random_crop(
            image, [sensor, truth or sensor], size, settings.crops_scale, random
        )
        visible = self._visible(sensor.valid, random)
        weight = target.valid * np.where(visible & (truth is None), settings.visible_weight, 1)
        return {
            "images": distort(image, random).transpose(2, 0, 1),
            "metres": sensor.metres,
            "visible": visible,
            "target": target.metres,
            "measured": target.valid,
            "weight": weight.astype(np.float32),
        }

    def _visible(self, valid: np.ndarray, random: np.random.Generator) -> np.ndarray:
        settings, patch = self.settings, self.patch
        chances = [settings.no_depth_probability, settings.sparse_probability, settings.block_probability]
        pattern = np.searchsorted(np.cumsum(chances), random.random(), "right")
        if pattern == 0:
            return np.zeros_like(valid)
        if pattern == 1:
            return sparse_points(valid, round(10 ** random.uniform(2, 3.2)), random)
        if pattern == 2:
            valid = valid & outside_blocks(valid.shape, random)
        least, most = settings.mask_ratio_min_max
        hidden = hidden_tokens(valid, patch, random.uniform(least, most), settings.mixed_probability, random)
        return valid & ~hidden.repeat(patch, 0).repeat(patch, 1)
