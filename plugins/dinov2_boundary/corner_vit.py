"""The frozen corner detector: a ViT of one block, which `train_corners` taught on rendered scenes."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from dino_trainer.heads import mlp
from shapefirst.layers import use_fast_linears
from shapefirst.weights import load_weights

KIND = "corner-vit"
WEIGHTS = Path(__file__).with_name("corners.safetensors")


class CornerViT(nn.Module):
    """Overlapping patches of `window` pixels, one every `stride`, each of which scores its own pixels.

    A token attends to itself and to eight tokens around it, so the cost is linear in the image's area and
    the result does not depend on the image's size.
    """

    def __init__(
        self, *, dim: int = 64, hidden: int = 192, heads: int = 4, stride: int = 4, window: int = 12
    ) -> None:
        super().__init__()
        self.arguments = {"dim": dim, "hidden": hidden, "heads": heads, "stride": stride, "window": window}
        self.stride, self.window, self.heads = stride, window, heads
        self.patch_embed = nn.Conv2d(1, dim, window, stride)
        self.norm1, self.norm2, self.norm = (nn.LayerNorm(dim) for _ in range(3))
        self.qkv, self.proj = nn.Linear(dim, 3 * dim), nn.Linear(dim, dim)
        self.positions = nn.Parameter(torch.randn(9, heads))
        self.mlp, self.head = mlp(dim, hidden, dim, 2), mlp(dim, hidden, stride * stride, 2)

    def forward(self, grey: Tensor) -> Tensor:
        """For images (B, H, W) in [0, 1], each pixel's logit of holding a junction or a segment's end."""
        height, width = grey.shape[1:]
        margin = (self.window - self.stride) // 2
        sides = (margin, margin + -width % self.stride, margin, margin + -height % self.stride)
        weight = self.patch_embed.weight
        weight = 4 * (weight - weight.mean((2, 3), keepdim=True))  # brightness says nothing
        padded = F.pad(grey[:, None], sides, mode="replicate")
        tokens = F.conv2d(padded, weight, self.patch_embed.bias, self.stride).permute(0, 2, 3, 1)
        tokens = F.layer_norm(tokens, tokens.shape[3:])
        tokens = tokens + self.proj(self._attend(self.norm1(tokens)))
        tokens = tokens + self.mlp(self.norm2(tokens))
        tiles = self.head(self.norm(tokens)).permute(0, 3, 1, 2)
        return F.pixel_shuffle(tiles, self.stride)[:, 0, :height, :width]

    def _attend(self, tokens: Tensor) -> Tensor:
        rows, columns = tokens.shape[1:3]
        query, key, value = self.qkv(tokens).unflatten(3, (3, self.heads, -1)).unbind(3)
        key, value = (F.pad(some, (0, 0, 0, 0, 2, 2, 2, 2)) for some in (key, value))
        around = [
            (slice(None), slice(y, y + rows), slice(x, x + columns)) for y in (0, 2, 4) for x in (0, 2, 4)
        ]
        scores = torch.stack([(query * key[where]).sum(4) for where in around])
        weights = (scores * query.shape[4] ** -0.5 + self.positions[:, None, None, None]).softmax(0)
        mixed = torch.zeros_like(query)
        for weight, where in zip(weights, around, strict=True):
            mixed = mixed.addcmul(weight[..., None], value[where])
        return mixed.flatten(3)


@cache
def shipped_detector(device: torch.device) -> CornerViT:
    """The detector that comes with the package, frozen."""
    arguments, tensors = load_weights(WEIGHTS, KIND)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):  # the first call must change nothing
        detector = CornerViT(**arguments)
        detector.load_state_dict(tensors)
        use_fast_linears(detector)
        return detector.requires_grad_(False).eval().to(device)
