"""The ViT: timm's transformer in LingBot-Vision's layout or in DINOv2's, with a mask token."""

from functools import partial
from typing import Any

import torch
from omegaconf import DictConfig
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers import DropPath, LayerNorm
from timm.models.eva import Eva, EvaBlock
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# Width, blocks and heads.
ARCHITECTURES = {
    "vit_tiny": (192, 12, 3),
    "vit_small": (384, 12, 6),
    "vit_base": (768, 12, 12),
    "vit_large": (1024, 24, 16),
    "vit_giant2": (1536, 40, 24),
}


def timm_arguments(student: DictConfig) -> dict[str, Any]:
    """The arguments of timm's `Eva` that decide which tensors the config's `student` has, and their use."""
    width, depth, heads = ARCHITECTURES[student.arch]
    gated, rotary = student.ffn_layer != "mlp", student.positions == "rope"
    return {
        "img_size": student.position_grid * student.patch_size,
        "patch_size": student.patch_size,
        "embed_dim": width,
        "depth": student.depth or depth,
        "num_heads": heads,
        "num_classes": 0,
        "global_pool": "token",
        "qkv_bias": student.qkv_bias,
        "swiglu_mlp": gated,
        "swiglu_align_to": 8 if gated else 0,
        "mlp_ratio": 8 / 3 if gated else 4,
        "init_values": student.layerscale or None,
        "num_reg_tokens": student.num_register_tokens,
        "dynamic_img_size": True,
        "use_abs_pos_emb": not rotary,
        "no_embed_class": True,
        "use_rot_pos_emb": rotary,
        "rope_type": "dinov3",
        "rope_temperature": 100,
        "rope_rotate_half": True,
    }


class _Block(EvaBlock):
    """As in DINOv2, stochastic depth above a rate of 0.1 computes nothing for the crops that it drops."""

    def forward(self, tokens: Tensor, rope: Tensor | None = None, present: Tensor | None = None) -> Tensor:
        rate, shared = (
            getattr(self.drop_path1, "drop_prob", 0),
            present is None and (rope is None or rope.ndim == 2),
        )
        if not (self.training and rate > 0.1 and shared):
            return super().forward(tokens, rope, present)
        count = max(1, int(len(tokens) * (1 - rate)))
        for branch, gamma in (
            (lambda some: self.attn(self.norm1(some), rope=rope), self.gamma_1),
            (lambda some: self.mlp(self.norm2(some)), self.gamma_2),
        ):
            kept = torch.rand(len(tokens), device=tokens.device).topk(count).indices
            change = branch(tokens.index_select(0, kept)) * (
                (1 if gamma is None else gamma) * (len(tokens) / count)
            )
            tokens = tokens.index_add(0, kept, change.to(tokens.dtype))
        return tokens


class Backbone(Eva):
    """Built from the config's `student` section."""

    def __init__(self, student: DictConfig) -> None:
        super().__init__(
            **timm_arguments(student),
            drop_path_rate=student.drop_path_rate,
            norm_layer=partial(LayerNorm, eps=1e-5 if student.positions == "rope" else 1e-6),
            rope_rescale_coords=student.rope_rescale_coords if student.rope_rescale_coords != 1 else None,
        )
        for block in self.blocks:
            block.__class__ = _Block
            if student.drop_path_uniform:
                block.drop_path1 = block.drop_path2 = DropPath(student.drop_path_rate)
        self.patch_size: int = student.patch_size
        self.mask_token = nn.Parameter(torch.zeros(1, self.embed_dim))
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN)[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_DEFAULT_STD)[:, None, None], persistent=False)

    def forward(self, images: Tensor, masks: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The class token (B, D) and the row-major patch tokens (B, N, D) of RGB (B, 3, H, W) in [0, 1].

        Where the boolean `masks` (B, N) is set, the mask token replaces the patch.
        """
        patches = self.patch_embed((images - self.mean) / self.std)
        if masks is not None:
            patches = torch.where(masks.view(*patches.shape[:3], 1), self.mask_token, patches)
        tokens, rope = self._pos_embed(patches)
        for index in range(len(self.blocks)):
            tokens = self.run_block(index, tokens, rope)
        tokens = self.norm(tokens)
        return tokens[:, 0], tokens[:, self.num_prefix_tokens :]

    def run_block(
        self, index: int, tokens: Tensor, rope: Tensor | None, present: Tensor | None = None
    ) -> Tensor:
        """One block on `tokens` (B, L, D), which attend where the boolean `present` (B, 1, 1, L) is set."""
        if self.grad_checkpointing and tokens.requires_grad:
            return checkpoint(self.blocks[index], tokens, rope, present, use_reentrant=False)
        return self.blocks[index](tokens, rope, present)
