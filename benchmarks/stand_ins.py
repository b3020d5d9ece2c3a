"""Files that stand in for a user's."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import inputs
from shapefirst.images import write_image
from shapefirst.weights import save_weights
from vclr.model.backbones import Neck, TimmBackbone
from vclr.model.detector import Detector
from vclr.model.transformer import Transformer
from vclr.weights.portable import Settings, renamed


def write_photos(folder: Path, count: int, size: tuple[int, int], classes: int = 0) -> Path:
    """`count` drawn JPEG files of `size` (W, H), in folders by class if there are `classes`."""
    torch.manual_seed(0)
    planes, random = (255 * inputs.drawings(8, *size[::-1])).byte().numpy(), np.random.default_rng(0)
    for index in range(count):
        pixels = np.roll(planes[random.integers(8, size=3)].transpose(1, 2, 0), index, 1)
        write_image(
            folder / (str(index % classes) if classes else "") / f"{index}.jpg", Image.fromarray(pixels)
        )
    return folder


def write_detector(path: Path, size: tuple[int, int] = (64, 96)) -> Path:
    """The export of a very small v-CLR with random weights, which resizes images to `size` (short, long)."""
    torch.manual_seed(0)
    backbone = TimmBackbone(name="resnet18", stages=[1, 2])
    transformer = Transformer(queries=300, dim=32, hidden=32, levels=3, encoder_layers=1, decoder_layers=1)
    neck = Neck(channels=backbone.channels, dim=32, levels=3, groups=4)
    detector = Detector(
        backbone=backbone, neck=neck, transformer=transformer, mask_head="lean", mask_channels=8
    )
    for parameter in detector.parameters():  # off the zeros and ones
        parameter.data += (0.02 if parameter.ndim < 3 else 0.002) * torch.randn_like(parameter)
    settings = Settings(backbone={"type": "timm", **backbone.arguments}, queries=300, groups=4, size=size)
    save_weights(path, "vclr", asdict(settings), renamed(detector.state_dict(), str))
    return path
