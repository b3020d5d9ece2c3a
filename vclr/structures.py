"""What a detector hands to the matcher and the criterion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from shared_ops.tensors import check_shapes


@dataclass(frozen=True)
class Predictions:
    """L sets of Q predictions for B images. The encoder's set, if any, is first; the final layer is last.

    Attributes:
        logits: (L, B, Q) object logits.
        boxes: (L, B, Q, 4) as (cx, cy, w, h), in fractions of each image without its padding.
        queries: (L, B, Q, D) the features that they were predicted from.
    """

    logits: Tensor
    boxes: Tensor
    queries: Tensor

    def __post_init__(self) -> None:
        check_shapes(
            logits=(self.logits, "L B Q"), boxes=(self.boxes, "L B Q 4"), queries=(self.queries, "L B Q D")
        )

    def __getitem__(self, index: slice | tuple[slice, ...]) -> "Predictions":
        """Slice the layers, images and queries."""
        return Predictions(self.logits[index], self.boxes[index], self.queries[index])

    def after(self, earlier: "Predictions") -> "Predictions":
        """These layers behind those of `earlier`."""
        return Predictions(*(torch.cat([getattr(earlier, key), value]) for key, value in vars(self).items()))

    def check_finite(self, branch: str, images: Sequence[str]) -> None:
        """Raise on a NaN or an infinity, naming the tensor and the image. This waits for the device."""
        finite = [tensor.isfinite().transpose(0, 1).flatten(1).all(1) for tensor in (self.logits, self.boxes)]
        for name, flags in zip(("logits", "boxes"), torch.stack(finite).tolist(), strict=True):
            if not all(flags):
                raise FloatingPointError(
                    f"the {branch}'s {name} are not finite for {images[flags.index(False)]}"
                )


@dataclass(frozen=True)
class Denoising:
    """Predictions of the denoising queries on the decoder layers, in DINO's order.

    Each of the `groups` has T positive queries, one for each target slot, and then T negative ones.
    """

    predictions: Predictions
    groups: int


class BranchOutput(NamedTuple):
    """The matching queries' predictions, the denoising ones', and the encoder's levels (B, D, hᵢ, wᵢ)."""

    predictions: Predictions
    denoising: Denoising | None
    levels: list[Tensor]


@dataclass(frozen=True)
class Targets:
    """Ground truth and proposals of B images, padded to T slots an image.

    Attributes:
        boxes: (B, T, 4) in the coordinates of `Predictions.boxes`.
        is_proposal: (B, T) boolean.
        counts: (B,) the targets of each image.
        masks: (M, H, W) boolean, over the padded batch, for all M targets in order.
        slots: (M,) each mask's place among the B·T slots.
    """

    boxes: Tensor
    is_proposal: Tensor
    counts: Tensor
    masks: Tensor
    slots: Tensor

    @classmethod
    def pack(
        cls,
        boxes: Sequence[Tensor],
        masks: Sequence[Tensor],
        is_proposal: Sequence[Tensor],
        padded_size: tuple[int, int],
    ) -> "Targets":
        """Pack each image's boxes (n, 4) as pixel (x₁, y₁, x₂, y₂), masks (n, h, w) and flags (n,).

        An image's size is that of its masks, and `padded_size` is the batch's (H, W). The result lies on
        the device of the boxes; the masks may come from the CPU.
        """
        counts, device = [len(some) for some in boxes], boxes[0].device
        canvas = torch.zeros(sum(counts), *padded_size, dtype=torch.bool, device=device)
        scaled = []
        for box, mask, flag, part in zip(boxes, masks, is_proposal, canvas.split(counts), strict=True):
            check_shapes(
                boxes=(box, "n 4"), masks=(mask := mask.to(device), "n h w"), is_proposal=(flag, "n")
            )
            height, width = mask.shape[1:]
            part[:, :height, :width] = mask
            scaled.append(
                box_convert(box.float(), "xyxy", "cxcywh") / torch.tensor([width, height] * 2, device=device)
            )
        slots = [image * max(counts) + slot for image, count in enumerate(counts) for slot in range(count)]
        return cls(
            boxes=pad_sequence(scaled, batch_first=True),
            is_proposal=pad_sequence([flag.bool() for flag in is_proposal], batch_first=True),
            counts=torch.tensor(counts, device=device),
            masks=canvas,
            slots=torch.tensor(slots, dtype=torch.int64, device=device),
        )


def pick(values: Tensor, index: Tensor) -> Tensor:
    """Select queries from `values` (L, B, Q, C) by `index` (L, B, ...), giving (L, B, ..., C).

    Where the index is −1 the result is some query's, and the caller masks it.
    """
    flat = index.flatten(2).clamp(min=0)[..., None].expand(-1, -1, -1, values.shape[3])
    return values.gather(2, flat).view(*index.shape, values.shape[3])
