"""What happens to the student's view alone: patch blending, erasing and greyscale."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.functional import rgb_to_grayscale


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def _window(image: Tensor, height: int, width: int) -> Tensor:
    """A view of a random `height` × `width` part of `image`."""
    top = int(torch.randint(image.shape[1] - height + 1, ()))
    left = int(torch.randint(image.shape[2] - width + 1, ()))
    return image[:, top : top + height, left : left + width]


@dataclass(frozen=True, kw_only=True)
class AppearanceAugment:
    """Overwrite appearance and leave geometry alone. Draws come from torch's CPU generator.

    Attributes:
        patch_side: of the patch that is enlarged and blended in, as a fraction of the image's sides.
        image_share: the range of the image's own share in the blend.
        erase_area: the range of the erased rectangle's share of the image.
        erase_aspect: the range of its height over its width.
        grey_probability: of turning the result grey.
    """

    patch_side: float = 1 / 8
    image_share: tuple[float, float] = (0.5, 1.0)
    erase_area: tuple[float, float] = (0.02, 1 / 3)
    erase_aspect: tuple[float, float] = (0.3, 0.7)
    grey_probability: float = 0.5

    def __call__(self, image: Tensor, mean: Tensor | float = 0.0, std: Tensor | float = 1.0) -> Tensor:
        """A changed copy of an RGB image (3, H, W) without padding, normalised by `mean` and `std` (3, 1, 1).

        What is erased becomes zero, the mean colour.
        """
        height, width = image.shape[1:]
        patch = _window(image, max(1, int(height * self.patch_side)), max(1, int(width * self.patch_side)))
        image = F.interpolate(patch[None], (height, width), mode="bilinear")[0].lerp(
            image, _uniform(*self.image_share)
        )

        area = height * width * _uniform(*self.erase_area)
        aspect = math.exp(_uniform(*map(math.log, self.erase_aspect)))
        tall, wide = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if tall >= height or wide >= width:
            tall, wide = height // 2, width // 2
        _window(image, tall, wide).zero_()

        if _uniform(0, 1) < self.grey_probability:
            return (rgb_to_grayscale(image * std + mean, 3) - mean) / std
        return image
