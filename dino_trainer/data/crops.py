"""DINO's multi-crop augmentation."""

import torch
from omegaconf import DictConfig
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2


def _view(size: int, scale: list[float], blur: float, solarize: float = 0.0) -> v2.Compose:
    return v2.Compose(
        [
            v2.RandomResizedCrop(size, scale=tuple(scale), interpolation=InterpolationMode.BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.PILToTensor(),
            v2.RandomApply([v2.GaussianBlur(9, sigma=(0.1, 2.0))], p=blur),
            v2.RandomSolarize(128, p=solarize),
        ]
    )


class MultiCrop:
    """Built from the config's `crops` section. Draws come from torch's CPU generator."""

    def __init__(self, crops: DictConfig) -> None:
        large = (crops.global_crops_size, crops.global_crops_scale)
        self.global_views = [_view(*large, blur=1.0), _view(*large, blur=0.1, solarize=0.2)]
        self.local_view = _view(crops.local_crops_size, crops.local_crops_scale, blur=0.5)
        self.local_shape = (crops.local_crops_number, 3, crops.local_crops_size, crops.local_crops_size)

    def __call__(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """The global crops (2, 3, H, H) and the local crops (n, 3, h, h), as uint8 RGB."""
        local = torch.empty(self.local_shape, dtype=torch.uint8)
        for crop in local:
            crop.copy_(self.local_view(image))
        return torch.stack([view(image) for view in self.global_views]), local
