"""What a plugin can add to the trainer."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

from omegaconf import DictConfig
from torch import Tensor, nn

from dino_trainer.meta_arch import MetaArch
from dino_trainer.pretrained import Pretrained
from shapefirst.errors import InputError

# From frames (B, 3, H, W) in [0, 1] and their patch tokens (B, h, w, D) to their boundary tokens (B, h, w).
Boundaries = Callable[[Tensor, Tensor], Tensor]


class BranchTargets(Protocol):
    """What a branch makes of the teacher's output."""

    @property
    def forced(self) -> Tensor:
        """(B, N) boolean: the tokens to hide from the student, beside the random ones."""

    @property
    def metrics(self) -> dict[str, Tensor]:
        """Scalars for the log."""


class Branch(Protocol):
    """A further objective on the patch tokens (B, N, D) of the global crops. It is an `nn.Module`.

    A branch named NAME gets `NAME_head` in the student and the teacher, and logs `NAME_loss`.
    """

    def build_head(self, embed_dim: int) -> nn.Module:
        """The student's head, of which the teacher keeps a moving average."""

    def targets(self, head: Any, tokens: Tensor, images: Tensor, temperature: float) -> BranchTargets:
        """From the teacher's head, tokens and temperature, and its float32 crops (B, 3, H, W) in [0, 1]."""

    def loss(self, head: Any, tokens: Tensor, targets: Any) -> Tensor:
        """The weighted loss, from the student's head and tokens."""


@dataclass
class Registry:
    """A plugin's `register(registry)` function adds entries here.

    Attributes:
        defaults: further top-level config sections.
        meta_architectures: what `MODEL.META_ARCHITECTURE` can name; each takes the config and this registry.
        branches: objectives to add to `SSLMetaArch`; each takes the config.
        boundaries: for `eval track`; it takes the teacher, or None for a model of timm.
    """

    defaults: dict[str, Any] = field(default_factory=dict)
    meta_architectures: dict[str, Callable[[DictConfig, "Registry"], MetaArch]] = field(default_factory=dict)
    branches: dict[str, Callable[[DictConfig], Branch]] = field(default_factory=dict)
    boundaries: Callable[[Pretrained | None], Boundaries] | None = None

    def add_plugins(self, plugins: Iterable[str]) -> None:
        """Import the modules named `plugins`, and let each register its entries."""
        for name in plugins:
            try:
                register = importlib.import_module(str(name)).register
            except (ImportError, AttributeError) as error:
                raise InputError(
                    f"plugins: {name} is not a module with a register function ({error})"
                ) from error
            register(self)
