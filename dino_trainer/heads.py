"""Projection heads."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from shapefirst.layers import linear


def mlp(inputs: int, hidden: int, outputs: int, layers: int) -> nn.Sequential:
    """`layers` linear layers with GELU between them."""
    modules: list[nn.Module] = []
    for before, after in pairwise([inputs, *[hidden] * (layers - 1), outputs]):
        linear = nn.Linear(before, after)
        nn.init.trunc_normal_(linear.weight, std=0.02)
        nn.init.zeros_(linear.bias)
        modules += [linear, nn.GELU()]
    return nn.Sequential(*modules[:-1])


def length(features: Tensor) -> Tensor:
    """The ℓ₂ norms (..., 1) of `features` (..., d), kept above zero."""
    return features.norm(dim=-1, keepdim=True).clamp(min=1e-6).to(features.dtype)


class Scores(NamedTuple):
    """Logits (N, K) as their two factors: `features` (N, d) and `prototypes` (K, d)."""

    features: Tensor
    prototypes: Tensor

    def logits(self) -> Tensor:
        return linear(self.features, self.prototypes)


class Prototypes(nn.Linear):
    """Scores of ℓ₂-normalised features (..., inputs) against `count` prototypes: cosines, if `unit`."""

    def __init__(self, inputs: int, count: int, *, unit: bool) -> None:
        super().__init__(inputs, count, bias=False)
        nn.init.trunc_normal_(self.weight, std=0.02)
        self.unit = unit

    def vectors(self) -> Tensor:
        """The prototypes (count, inputs). A copy at least, since it outlives what FSDP has gathered."""
        return F.normalize(self.weight, dim=1) if self.unit else self.weight.clone()

    def forward(self, features: Tensor) -> Scores:  # type: ignore[override]
        return Scores(features / length(features), self.vectors())


class ProjectionHead(nn.Module):
    """DINO's head: from tokens (N, D) through a bottleneck to scores against its `prototypes`."""

    def __init__(
        self, dim: int, *, hidden: int, bottleneck: int, layers: int, prototypes: int, unit: bool
    ) -> None:
        super().__init__()
        self.mlp = mlp(dim, hidden, bottleneck, layers)
        self.last_layer = Prototypes(bottleneck, prototypes, unit=unit)

    def forward(self, tokens: Tensor) -> Scores:
        return self.last_layer(self.mlp(tokens))
