"""The config's `boundary` section. Values are the paper's unless marked "ours"."""

import math
from dataclasses import dataclass

from torch import Tensor

from shapefirst.errors import InputError
from shared_ops.votes import MAX_CORNERS

_MAY_BE_ZERO = (
    "loss_weight",
    "min_segments",
    "center_momentum",
    "snap_radius",
    "corner_quality",
    "forcing_probability",
)
_CHOICES = {"corners": ("vit", "shi_tomasi"), "evidence": ("image", "field")}


@dataclass(frozen=True, kw_only=True)
class BoundarySettings:
    loss_weight: float = 1.0
    min_segments: int = 10  # an image with fewer gets no loss
    forcing_probability: float = 1.0  # that a crop's boundary tokens are hidden; they get L_bnd either way

    # The field and its labels.
    stride: int = 2  # image pixels to a field pixel
    tau: float = 5.0  # the reach of a segment, in field pixels
    label_temperature: float = 2.0  # ours: in squared bins, so a deviation of one bin
    student_temperature: float = 0.1  # ours: DINO's
    sharpening: float = 8.0  # ours: the field is read at the teacher's temperature divided by this
    center_momentum: float = 0.9  # ours: DINO's

    head_bins: int = 32
    head_dim: int = 512  # of each position's feature
    head_nlayers: int = 3
    head_hidden_dim: int = 512  # ours
    head_unit_prototypes: bool = False

    # Corners and votes: all ours.
    corners: str = "vit"  # the shipped detector, or "shi_tomasi"
    max_corners: int = 512
    corner_threshold: float = 0.02  # vit: the least probability
    corner_quality: float = 0.001  # shi_tomasi: the least response, as a share of the image's strongest
    snap_radius: float = 0.0  # in field pixels; 0 for no limit
    min_votes: int = 2
    max_candidates: int = 4096
    max_segments: int = 512

    # The a-contrario test.
    evidence: str = "image"  # its level lines, or the orientations in the teacher's own "field"
    width: float = 3.0  # in pixels of the evidence
    tolerance: float = math.pi / 16
    probability: float = 1 / 16
    min_density: float = 0.5
    max_false_alarms: float = 1.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in _CHOICES and value not in _CHOICES[name]:
                raise InputError(f"boundary.{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
            if not isinstance(value, bool | str) and not (value > 0 or (value == 0 and name in _MAY_BE_ZERO)):
                raise InputError(f"boundary.{name} must be above 0, not {value}")
        limits = {"max_corners": MAX_CORNERS, "tolerance": 1.5, "min_density": 1, "center_momentum": 1}
        for name, limit in limits.items():
            if getattr(self, name) > limit:
                raise InputError(f"boundary.{name} may be {limit} at most, not {getattr(self, name)}")
        if self.probability >= self.min_density:
            raise InputError("boundary.probability must be below boundary.min_density")

    def tile(self, patch_size: int) -> int:
        """The side of a token, in field pixels."""
        if patch_size % self.stride:
            raise InputError(f"boundary.stride ({self.stride}) must divide the patch size ({patch_size})")
        return patch_size // self.stride

    def to_field(self, pixels: Tensor) -> Tensor:
        """Field coordinates of image coordinates. Both have their pixel centres on integers."""
        return (pixels + 0.5) / self.stride - 0.5
