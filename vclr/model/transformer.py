"""A two-stage deformable transformer for any device, with the call of the one in detrex's DINO."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from shapefirst.limits import QUERIES, check_limit
from vclr.model.layers import DecoderLayer, EncoderLayer, Mlp
from vclr.model.levels import anchors, as_tokens, box_logits, sine_encoding
from vclr.structures import pick

VARIANTS = {"dino": 1e-3, "deformable": 1e-5}  # each with the `eps` of its box refinement


class _Encoder(nn.Module):
    def __init__(self, layers: Sequence[EncoderLayer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, tokens: Tensor, *others: Tensor) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, *others)
        return tokens


class _Decoder(nn.Module):
    """As in detrex, the detector supplies the heads: one for each layer, and then the encoder's."""

    class_embed: nn.ModuleList
    bbox_embed: nn.ModuleList

    def __init__(self, layers: Sequence[DecoderLayer], dim: int, variant: str, sines: int) -> None:
        super().__init__()
        self.layers, self.num_layers = nn.ModuleList(layers), len(layers)
        self.is_dino, self.eps, self.sines = variant == "dino", VARIANTS[variant], sines
        self.norm = nn.LayerNorm(dim) if self.is_dino else nn.Identity()
        if self.is_dino:
            self.ref_point_head = Mlp(4 * sines, dim, dim)
            for weight in self.ref_point_head.parameters():
                if weight.ndim > 1:
                    nn.init.xavier_uniform_(weight)

    def forward(
        self,
        queries: Tensor,
        positions: Tensor | None,
        boxes: Tensor,
        visible: Tensor | None,
        tokens: Tensor,
        padding: Tensor,
        covered: Tensor,
        shapes: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each layer's output (L, B, Q, D), and the boxes (L, B, Q, 4) that it hands to the next."""
        states, refined = [], []
        for layer, refine in zip(self.layers, self.bbox_embed, strict=False):
            references = boxes[:, :, None] * covered.repeat(1, 1, 2)[:, None]
            if self.is_dino:
                x, y, width, height = references[:, :, 0].unbind(2)
                encoding = sine_encoding(torch.stack([y, x, width, height], 2), self.sines)
                positions = self.ref_point_head(encoding)
            queries = layer(queries, positions, visible, tokens, padding, references, shapes)
            # In DINO a layer's box also learns from the next layer's loss.
            with torch.set_grad_enabled(self.is_dino and torch.is_grad_enabled()):
                refined.append((refine(queries) + box_logits(boxes, self.eps)).sigmoid())
            boxes = refined[-1].detach()
            states.append(self.norm(queries))
        return torch.stack(states), torch.stack(refined)


class Transformer(nn.Module):
    """The encoder's best tokens propose boxes, which the decoder refines layer by layer.

    Args:
        variant: "dino" learns its queries, places them anew in each layer and can denoise. "deformable" is
            Deformable DETR, which makes its queries and their positions from the proposed boxes.
        hidden: the width of the feed-forward blocks.
        points: samples for each head and level.
        box_sines: the channels that encode each of a DINO query's four coordinates. By default half of `dim`;
            MMDetection's OneDL fork has all of it.
    """

    def __init__(
        self,
        *,
        variant: str = "dino",
        queries: int = 1500,
        dim: int = 256,
        hidden: int = 2048,
        heads: int = 8,
        levels: int = 4,
        points: int = 4,
        encoder_layers: int = 6,
        decoder_layers: int = 6,
        box_sines: int | None = None,
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"variant must be one of {list(VARIANTS)}, not {variant!r}")
        if dim % heads or dim % 4:
            raise ValueError(f"dim must be a multiple of 4 and of the {heads} heads, not {dim}")
        check_limit("queries", queries, QUERIES)
        self.variant = variant
        self.embed_dim, self.num_feature_levels, self.two_stage_num_proposals = dim, levels, queries
        sizes = (dim, hidden, heads, levels, points)
        self.encoder = _Encoder([EncoderLayer(*sizes) for _ in range(encoder_layers)])
        self.decoder = _Decoder(
            [DecoderLayer(*sizes) for _ in range(decoder_layers)], dim, variant, box_sines or dim // 2
        )
        self.level_embeds = nn.Parameter(torch.randn(levels, dim))
        self.enc_output, self.enc_output_norm = nn.Linear(dim, dim), nn.LayerNorm(dim)
        nn.init.xavier_uniform_(self.enc_output.weight)
        if variant == "dino":
            self.tgt_embed = nn.Embedding(queries, dim)
            nn.init.xavier_uniform_(self.tgt_embed.weight)
        else:
            self.pos_trans, self.pos_trans_norm = nn.Linear(2 * dim, 2 * dim), nn.LayerNorm(2 * dim)
            nn.init.xavier_uniform_(self.pos_trans.weight)

    def forward(
        self,
        multi_level_feats: Sequence[Tensor],
        multi_level_masks: Sequence[Tensor],
        multi_level_pos_embeds: Sequence[Tensor],
        query_embed: Sequence[Tensor | None] = (None, None),
        attn_masks: Sequence[Tensor | None] = (None, None),
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Boxes are (cx, cy, w, h), in fractions of each image without its padding.

        Args:
            multi_level_feats: levels (B, D, hᵢ, wᵢ), finest first.
            multi_level_masks: (B, hᵢ, wᵢ), true on padding.
            multi_level_pos_embeds: (B, D, hᵢ, wᵢ).
            query_embed: the features (B, N, D) and box logits (B, N, 4) of N denoising queries.
            attn_masks: first, (N + Q, N + Q) that is true where a query must not look at another.

        Returns:
            Each decoder layer's features (L, B, N + Q, D); the first boxes (B, N + Q, 4); each layer's
            refined boxes (L, B, N + Q, 4); the chosen tokens (B, Q, D); and their boxes (B, Q, 4).
        """
        shapes = torch.tensor([level.shape[2:] for level in multi_level_feats]).to(
            self.level_embeds.device, non_blocking=True
        )
        padding = torch.cat([mask.flatten(1) for mask in multi_level_masks], 1)
        boxes, covered = anchors(multi_level_masks)
        embeddings = zip(multi_level_pos_embeds, self.level_embeds, strict=True)
        places = as_tokens([encoding + embedding[:, None, None] for encoding, embedding in embeddings])
        references = boxes[:, :, None, :2] * covered[:, None]
        tokens = self.encoder(as_tokens(multi_level_feats), places, padding, references, shapes)

        chosen, proposed = self._propose(tokens, padding, boxes)
        first, positions = proposed.detach(), None
        if self.variant == "dino":
            queries = self.tgt_embed.weight.expand(len(tokens), -1, -1)
        else:
            made = self.pos_trans_norm(self.pos_trans(sine_encoding(first, self.embed_dim // 2)))
            positions, queries = made.chunk(2, 2)
        if (extra := query_embed[0]) is not None and (extra_boxes := query_embed[1]) is not None:
            queries, first = torch.cat([extra, queries], 1), torch.cat([extra_boxes.sigmoid(), first], 1)
        visible = None if (hidden := attn_masks[0]) is None else ~hidden
        states, refined = self.decoder(queries, positions, first, visible, tokens, padding, covered, shapes)
        return states, first, refined, chosen, proposed

    def _propose(self, tokens: Tensor, padding: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The best tokens and their boxes. All tokens are scored, but only these need a box or a gradient."""
        unfit = (padding | ((boxes <= 0.01) | (boxes >= 0.99)).any(2))[..., None]
        tokens, logits = tokens.masked_fill(unfit, 0), boxes.logit().masked_fill(unfit, math.inf)
        with torch.no_grad():
            scores = self.decoder.class_embed[-1](self.enc_output_norm(self.enc_output(tokens)))
            best = scores.amax(2).topk(self.two_stage_num_proposals, dim=1).indices[None]
        chosen = self.enc_output_norm(self.enc_output(pick(tokens[None], best)[0]))
        return chosen, (self.decoder.bbox_embed[-1](chosen) + pick(logits[None], best)[0]).sigmoid()
