"""The config's `mdm` section. Values are the paper's or its release's unless marked "ours"."""

from dataclasses import dataclass, field

from shapefirst.errors import InputError
from shapefirst.limits import DEPTH_TOKENS, check_limit


@dataclass(frozen=True, kw_only=True)
class DepthSettings:
    pretrained: str = ""  # a whole model to fine-tune, which then sets the architecture: a hub id or a path
    depth_scale: float = (
        0.0  # units a metre where the data states none; 0 for 1000 in integers and 1 in floats
    )

    # What is hidden.
    mask_ratio_min_max: list[float] = field(default_factory=lambda: [0.6, 0.9])
    mixed_probability: float = 0.75  # that a patch with some valid pixels is hidden
    block_probability: float = 0.0  # ours: that a frame also loses large rectangles
    sparse_probability: float = 0.0  # ours: that it keeps only scattered points
    no_depth_probability: float = 0.02  # ours: that it keeps nothing

    # Crops: all ours.
    grid: list[int] = field(default_factory=lambda: [30, 40])  # rows and columns of tokens
    crops_scale: list[float] = field(default_factory=lambda: [0.4, 1.0])  # of the largest crop's area

    # The decoder, from the token grid to 16 times that.
    widths: list[int] = field(default_factory=lambda: [1024, 256, 128, 64, 32])
    neck_blocks: list[int] = field(default_factory=lambda: [0, 2, 2, 2, 0])
    head_blocks: list[int] = field(default_factory=lambda: [0, 1, 1, 1, 0])
    anchored: bool = False  # ours: predict a factor on a smooth fill of the visible depth, not depth itself

    # Weights beside the L1 loss: both ours.
    validity_weight: float = 0.1
    visible_weight: float = 0.1  # without ground truth: of the sensor's pixels that were not hidden

    def __post_init__(self) -> None:
        for name in ("grid", "widths"):
            if min(getattr(self, name)) < 1:
                raise InputError(f"mdm.{name} must be above 0, not {getattr(self, name)}")
        check_limit("the tokens of mdm.grid", self.grid[0] * self.grid[1], DEPTH_TOKENS)
        if self.block_probability + self.sparse_probability + self.no_depth_probability > 1:
            raise InputError("mdm's block, sparse and no_depth probabilities add up to more than 1")
