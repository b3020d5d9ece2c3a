"""What every contender is given."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import masks_to_boxes

from benchmarks import inputs

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
RECIPE = "release/voc_nonvoc.py"  # the authors' objective, in either host


class Sample(NamedTuple):
    """uint8 RGB `image` and `view` (3, H, W), pixel `boxes` (n, 4) and boolean `masks` (n, H, W)."""

    image: Tensor
    view: Tensor
    boxes: Tensor
    masks: Tensor


@dataclass(frozen=True, kw_only=True)
class Job:
    """A model and its inputs. `weights` is a checkpoint of the authors' model, which that model writes."""

    size: tuple[int, int] = (480, 640)
    targets: int = 15
    queries: int = 1500
    head: str = "wide"
    weights: Path | None = None

    def samples(self, count: int = 2) -> list[Sample]:
        """The same drawn images in every process."""
        torch.manual_seed(0)
        samples = []
        for _ in range(count):
            image, view = (255 * inputs.drawings(6, *self.size)).byte().chunk(2)
            masks = inputs.blobs(self.targets, *self.size)
            samples.append(Sample(image, view, masks_to_boxes(masks), masks))
        return samples


def summary(*tensors: Tensor) -> list[float]:
    """The mean of each tensor's first 50 rows, by which contenders in different processes are compared."""
    return [float(tensor[:50].float().mean()) for tensor in tensors]
