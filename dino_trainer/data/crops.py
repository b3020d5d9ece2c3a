"""DINO's multi-crop augmentation."""

import torch
from omegaconf import DictConfig
from PIL import Image
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2.functional import pil_to_tensor


def _cut(size: int, scale: list[float]) -> v2.Compose:
    crop = v2.RandomResizedCrop(size, scale=tuple(scale), interpolation=InterpolationMode.BICUBIC)
    return v2.Compose([crop, v2.RandomHorizontalFlip()])


def _distortion(blur: float, solarize: float = 0.0) -> v2.Compose:
    return v2.Compose(
        [
            v2.RandomApply([v2.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1)], p=0.8),
            v2.RandomGrayscale(p=0.2),
            v2.PILToTensor(),
            v2.RandomApply([v2.GaussianBlur(9, sigma=(0.1, 2.0))], p=blur),
            v2.RandomSolarize(128, p=solarize),
        ]
    )


class MultiCrop:
    """Built from the config's `crops` section. Draws come from torch's CPU generator."""

    def __init__(self, crops: DictConfig, *, gram: bool = False) -> None:
        self.size = crops.global_crops_size
        self.gram_size = (crops.gram_teacher_crops_size or self.size) if gram else 0
        self.cut = _cut(max(self.size, self.gram_size), crops.global_crops_scale)
        self.distortions = [_distortion(blur=1.0), _distortion(blur=0.1, solarize=0.2)]
        self.local_view = v2.Compose(
            [_cut(crops.local_crops_size, crops.local_crops_scale), _distortion(blur=0.5)]
        )
        self.local_shape = (crops.local_crops_number, 3, crops.local_crops_size, crops.local_crops_size)

    def __call__(self, image: Image.Image) -> dict[str, Tensor]:
        """uint8 RGB `global_crops` (2, 3, H, H) and `local_crops` (n, 3, h, h).

        With `gram`, `gram_crops` (2, 3, G, G) show what the global crops do, with their colours untouched.
        """
        local = torch.empty(self.local_shape, dtype=torch.uint8)
        for crop in local:
            crop.copy_(self.local_view(image))
        cuts = [self.cut(image) for _ in self.distortions]
        large = [
            distort(cut.resize((self.size,) * 2)) for distort, cut in zip(self.distortions, cuts, strict=True)
        ]
        crops = {"global_crops": torch.stack(large), "local_crops": local}
        if self.gram_size:
            crops["gram_crops"] = torch.stack(
                [pil_to_tensor(cut.resize((self.gram_size,) * 2)) for cut in cuts]
            )
        return crops
