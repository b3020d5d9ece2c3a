"""A ViT over all RGB tokens and those depth tokens that are not hidden."""

import math

import torch
from omegaconf import DictConfig
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional as F

from dino_trainer.backbone import Backbone

_LENGTHS = 16  # in training, so that compiled blocks meet few shapes


class DepthEmbedding(nn.Module):
    """What is new beside a pretrained backbone: depth's patch embedding, and one vector for each modality."""

    def __init__(self, dim: int, patch: int, hints: int = 0) -> None:
        super().__init__()
        self.proj, self.modalities = nn.Conv2d(1, dim, patch, patch), nn.Parameter(torch.zeros(2, dim))
        self.hints = nn.Conv2d(hints, dim, patch, patch, bias=False) if hints else None
        if self.hints:
            nn.init.normal_(self.hints.weight, std=0.1 / patch**2)

    def forward(self, depth: Tensor, hints: Tensor | None) -> tuple[Tensor, Tensor]:
        """The tokens (B, N, D) of `depth` (B, 1, H, W), and what to add to the RGB tokens.

        That is their modality's vector, and the embedding of any `hints` (B, C, H, W).
        """
        marker = self.modalities[0] + (self.hints(hints).flatten(2).mT if self.hints else 0)
        return self.proj(depth).flatten(2).mT + self.modalities[1], marker


class JointEncoder(Backbone):
    """Reads the blocks numbered `layers`. `offset` resizes learned positions as DINOv2 first did."""

    def __init__(self, student: DictConfig, layers: list[int], offset: bool) -> None:
        super().__init__(student)
        del self.mask_token  # a hidden token leaves the sequence
        self.layers, self.offset = sorted(layers), offset

    def forward(  # type: ignore[override]
        self, images: Tensor, depth: Tensor, kept: Tensor, marker: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The class token (B, D), and each read layer's RGB tokens (B, h, w, D).

        `images` are RGB (B, 3, H, W) in [0, 1]. Only the boolean `kept` (B, h·w) of the `depth` tokens
        (B, h·w, D) take part.
        """
        patches = self.patch_embed((images - self.mean) / self.std)
        grid, colour = (patches.shape[1], patches.shape[2]), patches.flatten(1, 2) + marker
        if self.pos_embed is not None:
            positions = self._positions(grid)
            colour, depth = colour + positions, depth + positions

        # Each frame's kept tokens move to the front. The batch is padded to its longest.
        counts, step = kept.sum(1), math.ceil(kept.shape[1] / _LENGTHS) if self.training else 1
        fewest, most = torch.stack(counts.aminmax()).tolist()
        order = kept.sort(dim=1, descending=True, stable=True).indices[:, : step * math.ceil(most / step)]
        first = [
            token.expand(len(images), -1, -1)
            for token in (self.cls_token, self.reg_token)
            if token is not None
        ]
        tokens = torch.cat([*first, colour, depth.take_along_dim(order[..., None], 1)], 1)
        end, present, rope = self.num_prefix_tokens + colour.shape[1], None, None
        if fewest < order.shape[1]:
            present = F.pad(kept.gather(1, order), (end, 0), value=True)[:, None, None]
        if self.rope is not None:
            angles = self.rope.get_embed(shape=grid)
            rope = torch.cat([angles.expand(len(images), -1, -1), angles[order]], 1)[:, None]

        read = []
        for index in range(self.layers[-1] + 1):
            tokens = self.run_block(index, tokens, rope, present)
            if index in self.layers:
                read.append(self.norm(tokens[:, :end]))
        return read[-1][:, 0], [some[:, self.num_prefix_tokens :].unflatten(1, grid) for some in read]

    def _positions(self, grid: tuple[int, int]) -> Tensor:
        side = self.patch_embed.grid_size[0]
        if not self.offset or grid == (side, side):
            return resample_abs_pos_embed(self.pos_embed, grid, (side, side), num_prefix_tokens=0)
        table, factors = (
            self.pos_embed.float().mT.unflatten(2, (side, side)),
            [(cells + 0.1) / side for cells in grid],
        )
        return (
            F.interpolate(table, scale_factor=factors, mode="bicubic").flatten(2).mT.to(self.pos_embed.dtype)
        )
