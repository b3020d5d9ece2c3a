"""MaskCut: object masks from repeated normalised cuts of a self-supervised ViT's patch graph."""

from collections.abc import Iterator

import numpy as np
import timm
import torch
from PIL import Image
from scipy import ndimage
from scipy.sparse.linalg import eigsh
from timm.models import VisionTransformer
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import masks_to_boxes, nms
from torchvision.transforms.functional import normalize, to_tensor

from shapefirst.errors import InputError
from shapefirst.layers import use_fast_linears
from shapefirst.runtime import default_device

_WEAK_EDGE = 1e-5  # keeps the graph connected
_MIN_PATCHES = 2


def cut_objects(
    features: Tensor, cuts: int = 3, threshold: float = 0.15
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield (mask, score) for the objects in a grid of patch features (h, w, C).

    Patches are joined where their cosine exceeds `threshold`. Each cut splits the patches that are left;
    every connected piece of its foreground is an object, as a boolean (h, w) mask. The score, in [0, 1],
    is the share of the piece's edges that stay in the foreground, times the root of its share of that.
    """
    height, width = features.shape[:2]
    unit = F.normalize(features.flatten(0, 1).float(), dim=1)
    graph = np.where((unit @ unit.T > threshold).cpu().numpy(), 1.0, _WEAK_EDGE)
    corners = [0, width - 1, (height - 1) * width, height * width - 1]
    left = np.arange(height * width)
    for _ in range(cuts):
        if len(left) < 4 * _MIN_PATCHES:
            return
        vector = _fiedler_vector(graph[np.ix_(left, left)])
        side = vector > vector.mean()
        if not side[np.abs(vector).argmax()]:
            side = ~side
        if np.isin(corners, left[side]).sum() >= 3:  # what fills the corners is background
            side = ~side
        foreground = np.zeros(height * width, bool)
        foreground[left[side]] = True
        pieces, count = ndimage.label(foreground.reshape(height, width))
        for label in range(1, count + 1):
            piece = pieces == label
            if piece.sum() >= _MIN_PATCHES:
                edges = graph[piece.ravel()]
                cohesion = edges[:, foreground].sum() / edges.sum()
                yield piece, float(cohesion * np.sqrt(piece.sum() / side.sum()))
        left = left[~side]


def _fiedler_vector(graph: np.ndarray) -> np.ndarray:
    """The second eigenvector of (D − W)x = λDx, which relaxes the normalised cut."""
    scale = graph.sum(1) ** -0.5
    start = np.random.default_rng(0).standard_normal(len(graph))
    _, vectors = eigsh(graph * scale * scale[:, None], k=2, which="LA", v0=start, tol=1e-5)
    return vectors[:, 0] * scale


def snap_to_colours(masks: Tensor, image: Tensor, steps: int = 10) -> Tensor:
    """Move soft masks (N, H, W) onto the colour edges of `image` (3, H, W), both in [0, 1].

    Each step replaces a pixel by the mean of those around it, near and far, that look like it.
    """
    height, width = image.shape[1:]
    radii = (1, 2, 4, 8)
    reach = radii[-1]
    offsets = [(y * r, x * r) for r in radii for y in (-1, 0, 1) for x in (-1, 0, 1) if y or x]

    def around(maps: Tensor) -> list[Tensor]:
        padded = F.pad(maps, (reach,) * 4, mode="replicate")
        return [padded[:, reach + y :, reach + x :][:, :height, :width] for y, x in offsets]

    distance = torch.stack([(other - image).abs().mean(0) for other in around(image)])
    weights = (-distance / (0.25 * distance.std(0) + 1e-2)).softmax(0)
    for _ in range(steps):
        blended = torch.zeros_like(masks)
        for weight, other in zip(weights, around(masks), strict=True):
            blended.addcmul_(other, weight)
        masks = blended
    return masks


class MaskCut:
    """Class-agnostic proposals from the last attention keys of a timm ViT.

    Images are squashed to `size` pixels. Proposals pass box NMS at `nms_iou`, and the best `top` stay.
    """

    def __init__(
        self, model: VisionTransformer, *, size: int, cuts: int, threshold: float, nms_iou: float, top: int
    ) -> None:
        self.patch = model.patch_embed.patch_size[0]
        if size % self.patch:
            raise InputError(f"the size {size} is no multiple of the model's patch size {self.patch}")
        self.device = default_device()
        self.model = model.to(self.device).eval()
        self.size, self.cuts, self.threshold, self.nms_iou, self.top = size, cuts, threshold, nms_iou, top

    @staticmethod
    def load_model(name: str) -> VisionTransformer:
        """A pretrained plain ViT by its timm name, able to take any image size."""
        try:
            model = timm.create_model(name, pretrained=True, dynamic_img_size=True)
        except (RuntimeError, TypeError, OSError) as error:
            raise InputError(f"cannot load {name} as a timm ViT: {error}") from error
        if not isinstance(model, VisionTransformer):
            raise InputError(f"{name} is not a plain ViT; try vit_small_patch16_224.dino")
        use_fast_linears(model)
        return model

    @torch.inference_mode()
    def __call__(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """Return boolean masks (N, H, W) at the size of `image` and their scores (N,), best first."""
        pixels = to_tensor(image.resize((self.size, self.size), Image.Resampling.LANCZOS)).to(self.device)
        found = list(cut_objects(self._keys(pixels), self.cuts, self.threshold))
        if not found:
            return torch.zeros(0, image.height, image.width, dtype=torch.bool), torch.zeros(0)
        found = sorted(found, key=lambda item: -item[1])[: 2 * self.top]
        coarse = torch.from_numpy(np.stack([mask for mask, _ in found])).to(pixels)
        guide = F.avg_pool2d(pixels, 2)
        soft = snap_to_colours(F.interpolate(coarse[None], guide.shape[1:], mode="bilinear")[0], guide)
        size = (image.height, image.width)
        masks = torch.cat([F.interpolate(one[None, None], size, mode="bilinear")[0] > 0.5 for one in soft])
        filled = masks.flatten(1).any(1).cpu()
        masks, scores = masks.cpu()[filled], torch.tensor([score for _, score in found])[filled]
        boxes = masks_to_boxes(masks) + torch.tensor([0, 0, 1, 1])
        keep = nms(boxes, scores, self.nms_iou)[: self.top]
        return masks[keep], scores[keep]

    def _keys(self, pixels: Tensor) -> Tensor:
        model, last = self.model, self.model.blocks[-1]
        pixels = normalize(pixels, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        (tokens,) = model.forward_intermediates(
            pixels[None], indices=[-2], stop_early=True, output_fmt="NLC", intermediates_only=True
        )
        keys = last.attn.qkv(last.norm1(tokens[0])).chunk(3, dim=-1)[1]
        return keys.unflatten(0, (self.size // self.patch, -1))
