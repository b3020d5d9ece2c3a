"""The transformer's layers. Their parameters have detrex's names, so checkpoints pass between the two."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from shapefirst.layers import linear
from vclr.attention import DeformableAttention


class Mlp(nn.Module):
    """Linear layers through the given `widths`, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            features = layer(features).relu_()
        return self.layers[-1](features)


class _FeedForward(nn.Module):
    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        widen, narrow = nn.Linear(dim, hidden), nn.Linear(hidden, dim)
        for layer in (widen, narrow):
            nn.init.xavier_uniform_(layer.weight)
        self.layers = nn.Sequential(nn.Sequential(widen, nn.ReLU(inplace=True)), narrow)

    def forward(self, features: Tensor) -> Tensor:
        return self.layers(features.flatten(0, 1)).view_as(features)


class _SelfAttention(nn.Module):
    """Fused attention, which never holds the attention matrix, on the parameters of PyTorch's module."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.attn = nn.MultiheadAttention(dim, heads)
        nn.init.xavier_uniform_(self.attn.out_proj.weight)

    def forward(self, features: Tensor, positions: Tensor, visible: Tensor | None) -> Tensor:
        placed = features + positions
        parts = zip(self.attn.in_proj_weight.chunk(3), self.attn.in_proj_bias.chunk(3), strict=True)
        query, key, value = (
            linear(source, *part).unflatten(2, (self.attn.num_heads, -1)).transpose(1, 2)
            for source, part in zip((placed, placed, features), parts, strict=True)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, visible)
        return self.attn.out_proj(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    """Deformable attention among the tokens, then a feed-forward block; each is added and normalised."""

    def __init__(self, dim: int, hidden: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList([DeformableAttention(dim, heads, levels, points)])
        self.ffns = nn.ModuleList([_FeedForward(dim, hidden)])
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(2))

    def forward(self, tokens: Tensor, positions: Tensor, *sampling: Tensor) -> Tensor:
        """Tokens and positions are (B, S, D); `sampling` is `attend`'s padding, references and shapes."""
        tokens = self.norms[0](tokens + self.attentions[0](tokens + positions, tokens, *sampling))
        return self.norms[1](tokens + self.ffns[0](tokens))


class DecoderLayer(nn.Module):
    """Attention among the queries, deformable attention to the tokens, then a feed-forward block."""

    def __init__(self, dim: int, hidden: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(
            [_SelfAttention(dim, heads), DeformableAttention(dim, heads, levels, points)]
        )
        self.ffns = nn.ModuleList([_FeedForward(dim, hidden)])
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(3))

    def forward(
        self, queries: Tensor, positions: Tensor, visible: Tensor | None, tokens: Tensor, *sampling: Tensor
    ) -> Tensor:
        """Queries and positions are (B, Q, D). Query i may look at query j where `visible` (Q, Q) is true."""
        queries = self.norms[0](queries + self.attentions[0](queries, positions, visible))
        queries = self.norms[1](queries + self.attentions[1](queries + positions, tokens, *sampling))
        return self.norms[2](queries + self.ffns[0](queries))
