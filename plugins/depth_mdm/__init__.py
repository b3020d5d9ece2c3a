"""Masked depth modeling. `plugins: [depth_mdm]` adds `DepthMetaArch` to `dino_trainer`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dino_trainer.registry import Registry


def register(registry: "Registry") -> None:
    """Add the `mdm` config section and the meta-architecture."""
    from depth_mdm.meta_arch import DepthMetaArch
    from depth_mdm.settings import DepthSettings

    registry.defaults["mdm"] = asdict(DepthSettings())
    registry.meta_architectures["DepthMetaArch"] = DepthMetaArch
