"""The boundary head: each token unfolds into a tile of field positions."""

import torch
from torch import Tensor, nn

from dino_trainer.heads import Prototypes, length, mlp
from dinov2_boundary.settings import BoundarySettings
from shapefirst.layers import linear
from shared_ops import read_field


class BoundaryHead(nn.Module):
    """The MLP's last layer gives each position its own feature, so that a tile can hold any segment."""

    def __init__(self, embed_dim: int, tile: int, settings: BoundarySettings) -> None:
        super().__init__()
        self.tile, self.bins, dim = tile, settings.head_bins, settings.head_dim
        self.mlp = mlp(embed_dim, settings.head_hidden_dim, tile * tile * dim, settings.head_nlayers)
        self.sharpening = settings.sharpening
        # The last layer's bias is one learned vector for each position: the tile's position embedding.
        nn.init.trunc_normal_(self.mlp[-1].get_parameter("bias"), std=0.02)
        self.last_layer = Prototypes(dim, 4 * self.bins, unit=settings.head_unit_prototypes)

    def forward(self, tokens: Tensor) -> Tensor:
        """Bin logits (n·tile², 4, K) of `tokens` (n, D), token by token and row by row."""
        *layers, unfolding = self.mlp
        for layer in layers:
            tokens = layer(tokens)
        prototypes, parts = self.last_layer.vectors(), []
        # A CPU takes a row of the tile at a time, whose weights stay in its cache.
        pieces = (
            unfolding.get_parameter(name).chunk(self.tile if tokens.is_cpu else 1)
            for name in ("weight", "bias")
        )
        for weight, bias in zip(*pieces, strict=True):
            features = linear(tokens, weight, bias).unflatten(1, (-1, prototypes.shape[1]))
            parts.append(
                linear(features, prototypes) / length(features)
            )  # there are fewer logits than features
        logits = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        return logits.view(-1, 4, self.bins)

    @torch.no_grad()
    def field(self, tokens: Tensor, center: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
        """The field (B, rows·tile, columns·tile, 4) of `tokens` (B, rows, columns, D), a chunk at a time.

        Also returns the sum (4, K) of the logits over all positions, for the next `center` (4, K).
        """
        features = 1 << (27 if tokens.is_cuda else 24)  # found at once
        step = max(1, features // (self.tile**2 * max(self.last_layer.in_features, 4 * self.bins)))
        values, total = [], torch.zeros_like(center)
        for chunk in tokens.flatten(0, 2).split(step):
            logits = self(chunk)
            values.append(read_field(logits, center, temperature=temperature / self.sharpening))
            total += logits.sum(0, dtype=torch.float32)
        tiles = torch.cat(values).view(*tokens.shape[:3], self.tile, self.tile, 4)
        return tiles.transpose(2, 3).flatten(3, 4).flatten(1, 2), total

    def tiles(self, field: Tensor) -> Tensor:
        """A field (B, h, w, 4) as (B, tokens, tile², 4), in the order of `forward`."""
        blocks = field.unflatten(2, (-1, self.tile)).unflatten(1, (-1, self.tile)).transpose(2, 3)
        return blocks.flatten(3, 4).flatten(1, 2)
