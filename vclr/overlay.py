"""A picture of the objects that were found."""

from itertools import cycle

import torch
from PIL import Image
from torch.nn import functional as F
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

from vclr.inference import Instances

_COLOURS = [
    (255, 45, 85),
    (0, 229, 255),
    (255, 234, 0),
    (118, 255, 3),
    (224, 64, 251),
    (255, 145, 0),
    (41, 121, 255),
]
_REPEAT = 0.7  # the IoU with a drawn mask from which another is the same object


def overlay(image: Image.Image, found: Instances) -> Image.Image:
    """`image` in grey, with each mask tinted and outlined. Masks that repeat a better one are left out."""
    chosen: list[int] = []
    coarse = found.logits.flatten(1) > 0
    for index, mask in enumerate(coarse):
        if mask.any() and ((coarse[chosen] & mask).sum(1) < _REPEAT * (coarse[chosen] | mask).sum(1)).all():
            chosen.append(index)
    grey = pil_to_tensor(image.convert("L").convert("RGB"))
    picture = grey.clone()
    # Large objects first, so that the small ones on them stay visible.
    for index, colour in sorted(zip(chosen, cycle(_COLOURS)), key=lambda pair: -int(coarse[pair[0]].sum())):
        (mask,), tint = found[index : index + 1].masks.cpu(), torch.tensor(colour, dtype=torch.uint8)[:, None]
        padded = F.pad(mask, (1, 1, 1, 1))
        inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
        picture[:, mask] = grey[:, mask] // 2 + tint // 2
        picture[:, mask & ~inner] = tint
    return to_pil_image(picture)
