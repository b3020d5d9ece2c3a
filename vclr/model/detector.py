"""One branch of v-CLR: backbone, neck, transformer, heads and mask head."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vclr.fast_paths import use_fast_paths
from vclr.mask_head import LeanMaskHead, WideMaskHead
from vclr.model.denoising import ContrastiveDenoising
from vclr.model.layers import Mlp
from vclr.model.levels import as_levels, box_logits, level_positions, padding_masks, with_enough_tokens
from vclr.structures import BranchOutput, Denoising, Predictions, Targets

_PRIOR = 0.01  # the object probability of an untrained query


class Detector(nn.Module):
    """A class-agnostic DETR with masks.

    Args:
        backbone, neck: from images to the levels (B, D, hᵢ, wᵢ), finest first.
        transformer: `vclr.model.transformer.Transformer`, or detrex's `DINOTransformer`.
        mask_head: "wide", the authors', or "lean", which has `mask_channels` channels.
        denoising_queries, box_noise: those of `ContrastiveDenoising`. No queries turn it off.
        temperature, offset: of the tokens' sine positions.
        box_eps: how near to 0 or 1 a box may be when the heads refine it.
    """

    def __init__(
        self,
        *,
        backbone: nn.Module,
        neck: nn.Module,
        transformer: Any,
        mask_head: str = "wide",
        mask_channels: int = 128,
        denoising_queries: int = 0,
        box_noise: float = 1.0,
        temperature: float = 10000.0,
        offset: float = -0.5,
        box_eps: float = 1e-3,
    ) -> None:
        super().__init__()
        dim, sets = transformer.embed_dim, transformer.decoder.num_layers + 1
        if denoising_queries and getattr(transformer, "variant", "dino") != "dino":
            raise ValueError("only the dino variant of the transformer denoises; set denoising_queries to 0")
        if mask_head not in ("wide", "lean"):
            raise ValueError(f"mask_head must be 'wide' or 'lean', not {mask_head!r}")
        self.backbone, self.neck = backbone, neck
        self.transformer: Any = transformer
        sizes = {"sets": sets, "dim": dim, "levels": transformer.num_feature_levels}
        self.mask_head = (
            WideMaskHead(**sizes) if mask_head == "wide" else LeanMaskHead(**sizes, channels=mask_channels)
        )
        self.denoising = (
            ContrastiveDenoising(dim, denoising_queries, box_noise) if denoising_queries else None
        )
        self.temperature, self.offset, self.box_eps = temperature, offset, box_eps
        transformer.decoder.class_embed = nn.ModuleList(nn.Linear(dim, 1) for _ in range(sets))
        transformer.decoder.bbox_embed = nn.ModuleList(Mlp(dim, dim, dim, 4) for _ in range(sets))
        for score, box in zip(transformer.decoder.class_embed, transformer.decoder.bbox_embed, strict=True):
            nn.init.constant_(score.bias, math.log(_PRIOR / (1 - _PRIOR)))
            for parameter in box.layers[-1].parameters():
                nn.init.zeros_(parameter)
        for convolution in neck.modules():
            if isinstance(convolution, nn.Conv2d):
                nn.init.xavier_uniform_(convolution.weight)
                if convolution.bias is not None:
                    nn.init.zeros_(convolution.bias)
        use_fast_paths(self)

    def forward(
        self, images: Tensor, sizes: Sequence[tuple[int, int]], targets: Targets | None = None
    ) -> tuple[BranchOutput, tuple[int, int]]:
        """Run a normalised batch (B, 3, H, W), whose images have the `sizes` (h, w). `targets` are denoised.

        In training mode the encoder's proposals are the first set of predictions. Also returns the (H, W)
        that the levels cover, which grows if the batch has fewer tokens than there are queries.
        """
        transformer, count = self.transformer, self.transformer.two_stage_num_proposals
        levels, padded_size = with_enough_tokens(lambda batch: self.neck(self.backbone(batch)), images, count)
        paddings = padding_masks(levels, sizes, padded_size)
        positions = [
            level_positions(padding, transformer.embed_dim, self.temperature, self.offset)
            for padding in paddings
        ]
        noisy = self.denoising(targets, count) if self.denoising is not None and targets is not None else None
        features, logits, hidden = noisy[:3] if noisy else (None, None, None)
        encoded: list[Tensor] = []  # detrex's transformer does not return its encoder's tokens
        with transformer.encoder.register_forward_hook(lambda _, __, tokens: encoded.append(tokens)):
            states, first, refined, chosen, proposed = transformer(
                levels, paddings, positions, (features, logits), attn_masks=[hidden, None]
            )

        denoising = None
        with torch.autocast(images.device.type, enabled=False):  # boxes need more than half precision
            predictions = self._predict(states.float(), torch.cat([first[None], refined[:-1]]).float())
            if noisy:
                denoising = Denoising(predictions[:, :, :-count], noisy.groups)
                predictions = predictions[:, :, -count:]
            if self.training:
                scores = transformer.decoder.class_embed[-1](chosen := chosen.float())[..., 0]
                predictions = predictions.after(
                    Predictions(scores[None], proposed[None].float(), chosen[None])
                )
        return BranchOutput(predictions, denoising, as_levels(encoded[0], levels)), padded_size

    def _predict(self, states: Tensor, references: Tensor) -> Predictions:
        """Apply each decoder layer's heads to its `states` (L, B, Q, D) and its input boxes (L, B, Q, 4)."""
        decoder = self.transformer.decoder
        logits, changes = (
            torch.stack([head(state) for head, state in zip(heads, states, strict=False)])
            for heads in (decoder.class_embed, decoder.bbox_embed)
        )
        return Predictions(logits[..., 0], (changes + box_logits(references, self.box_eps)).sigmoid(), states)
