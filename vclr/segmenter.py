"""Find the objects in a photo with trained weights and no host framework."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.functional import pil_to_tensor

from shapefirst.errors import InputError
from shapefirst.images import read_image
from shapefirst.limits import SIDE, check_limit
from shapefirst.runtime import default_device
from vclr.data.proposals import Proposer
from vclr.inference import Instances, PostProcessor
from vclr.weights.files import read_weights


class Segmenter:
    """Call it on an image to get `Instances`: boxes, scores and masks, in the image's own pixels.

    Args:
        weights: an export, a training checkpoint of either host, or one of the authors'.
        device: by default the GPU if there is one.
        size: the short side that images are resized to and the most that their long side may be. By default
            it is the one that the model was tested at.
    """

    def __init__(
        self, weights: Path | str, device: torch.device | str | None = None, size: Sequence[int] | None = None
    ) -> None:
        if size is not None and not (len(size) == 2 and 0 < size[0] <= size[1]):
            raise InputError(f"size must be a short side and a long side in pixels, not {list(size)}")
        check_limit("the long side of size", size[1] if size else 0, SIDE)
        model = read_weights(Path(weights))
        self.settings, self.device = model.settings, torch.device(device or default_device())
        self.detector = model.build().to(self.device)
        self.size = size or self.settings.size
        self.postprocess = PostProcessor(max_per_img=self.settings.max_per_img, nms_iou=self.settings.nms_iou)

    def __call__(self, image: Path | str | Image.Image | np.ndarray) -> Instances:
        """The objects in a file, a PIL image or a uint8 RGB array (H, W, 3), best first."""
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
                raise InputError(f"an array must be uint8 RGB (H, W, 3), not {image.dtype} {image.shape}")
            image = Image.fromarray(image)
        image = image.convert("RGB") if isinstance(image, Image.Image) else read_image(Path(image))
        return self.postprocess(*self.raw(self._resized(image)), (image.height, image.width))

    @torch.no_grad()
    def raw(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor, tuple[float, float]]:
        """Every query's object logit (Q,), box (Q, 4) and mask logits (Q, h, w) for RGB `pixels` (3, H, W).

        Pixels run from 0 to 255 and are not resized. Boxes are (cx, cy, w, h) in fractions of the image.
        Last come the fractions of the masks' height and width that the image covers, 1 unless it is tiny.
        """
        pixels = pixels.to(self.device).float()
        mean, std = (
            pixels.new_tensor(values)[:, None, None] for values in (self.settings.mean, self.settings.std)
        )
        size = (pixels.shape[1], pixels.shape[2])
        output, padded = self.detector(((pixels - mean) / std)[None], [size])
        logits, boxes, masks = (batch[0] for batch in self.detector.mask_head.last_layer(output))
        return logits, boxes, masks, (size[0] / padded[0], size[1] / padded[1])

    def _resized(self, image: Image.Image) -> Tensor:
        scale = min(self.size[0] / min(image.size), self.size[1] / max(image.size))
        width, height = (max(1, int(side * scale + 0.5)) for side in image.size)
        if self.settings.antialias:
            return pil_to_tensor(image.resize((width, height), Image.Resampling.BILINEAR))
        return F.interpolate(pil_to_tensor(image)[None].float(), (height, width), mode="bilinear")[0].round()


def self_labeller(weights: Path, *, nms_iou: float, top: int, min_score: float) -> Proposer:
    """Proposals from a trained model: its `top` best masks after box NMS, if they reach `min_score`."""
    segmenter = Segmenter(weights)
    segmenter.postprocess = replace(segmenter.postprocess, nms_iou=nms_iou)

    def propose(image: Image.Image) -> tuple[Tensor, Tensor]:
        found = segmenter(image)
        found = found[found.scores >= min_score][:top]
        return found.masks, found.scores

    return propose
