"""Masked boundary modeling. `plugins: [dinov2_boundary]` adds it to `dino_trainer`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dino_trainer.registry import Registry


def register(registry: "Registry") -> None:
    """Add the `boundary` config section, the boundary branch, and boundary tokens for tracking."""
    from dinov2_boundary.forcing import BoundaryForcing
    from dinov2_boundary.lines import Fields
    from dinov2_boundary.settings import BoundarySettings

    registry.defaults["boundary"] = asdict(BoundarySettings())
    registry.branches["boundary"] = lambda config: BoundaryForcing(
        BoundarySettings(**config.boundary), config.student.patch_size
    )
    registry.boundaries = lambda teacher: Fields(teacher).boundary_tokens
