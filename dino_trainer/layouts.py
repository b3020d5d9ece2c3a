"""The names and shapes under which other programs keep a ViT, to ours and back."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from dino_trainer.backbone import ARCHITECTURES

_RENAMED = (
    # transformers
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layer\.", "blocks."),
    (r"^layernorm\.", "norm."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention\.", "attn."),
    (r"layer_scale(\d)\.lambda1", r"gamma_\1"),
    (r"mlp\.weights_in", "mlp.w12"),
    # DINOv2 and LingBot-Vision
    (r"^blocks\.\d+\.(\d+)\.", r"blocks.\1."),
    (r"^(storage|register)_tokens", "reg_token"),
    (r"ls(\d)\.gamma", r"gamma_\1"),
    (r"mlp\.w1\.", "mlp.fc1_g."),
    (r"mlp\.w2\.", "mlp.fc1_x."),
    (r"mlp\.(w3|weights_out)\.", "mlp.fc2."),
)
_LINGBOT = (
    (r"^reg_token", "storage_tokens"),
    (r"gamma_(\d)", r"ls\1.gamma"),
    (r"fc1_g", "w1"),
    (r"fc1_x", "w2"),
)


def renamed(tensors: Mapping[str, Tensor], rules: tuple[tuple[str, str], ...]) -> dict[str, Tensor]:
    """`tensors` under the names that these regular expressions and replacements give, in turn."""
    result = {}
    for name, tensor in tensors.items():
        for old, new in rules:
            name = re.sub(old, new, name)
        result[name] = tensor
    return result


def to_our_backbone(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A ViT of LingBot-Vision, DINOv2, transformers or timm, as `Backbone` holds it.

    The keys' bias is dropped: LingBot-Vision masks it, and without RoPE it cancels in the softmax.
    """
    ours = renamed(tensors, _RENAMED)
    for name in list(ours):
        stem, _, kind = name.rpartition(".")
        owner, _, layer = stem.rpartition(".")
        if layer == "query":
            ours[f"{owner}.qkv.{kind}"] = torch.cat(
                [ours.pop(f"{owner}.{part}.{kind}") for part in ("query", "key", "value")]
            )
        elif layer == "w12" or (
            layer == "fc1" and len(ours[name]) == 2 * ours[f"{owner}.fc2.weight"].shape[1]
        ):
            ours[f"{owner}.fc1_g.{kind}"], ours[f"{owner}.fc1_x.{kind}"] = ours.pop(name).chunk(2)
    for stem in [name.removesuffix("qkv.bias") for name in ours if name.endswith("attn.qkv.bias")]:
        ours[f"{stem}q_bias"], _, ours[f"{stem}v_bias"] = ours.pop(f"{stem}qkv.bias").chunk(3)
    if "pos_embed" in ours and math.isqrt(count := ours["pos_embed"].shape[1]) ** 2 == count - 1:
        ours["cls_token"] = ours["cls_token"] + ours["pos_embed"][:, :1]
        ours["pos_embed"] = ours["pos_embed"][:, 1:]
    return {name: tensor for name, tensor in ours.items() if not name.endswith(("periods", "bias_mask"))}


def to_our_heads(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Heads with DINOv2's weight normalisation multiplied out, and the config values that this implies."""
    ours, settings = dict(tensors), {}
    for stem in [name.removesuffix("_g") for name in ours if name.endswith("last_layer.weight_g")]:
        ours[stem] = ours.pop(f"{stem}_g") * F.normalize(ours.pop(f"{stem}_v"))
        settings[f"{stem.split('_')[0]}.head_unit_prototypes"] = False
    return ours, settings


def architecture(backbone: Mapping[str, Tensor]) -> dict[str, Any] | None:
    """The config values of the `Backbone` that has these tensors, by dotted key; None if there is none."""
    sizes = {width: name for name, (width, _, _) in ARCHITECTURES.items()}
    if not {"patch_embed.proj.weight", "blocks.0.attn.qkv.weight"} <= backbone.keys():
        return None
    width, _, patch, _ = backbone["patch_embed.proj.weight"].shape
    if width not in sizes:
        return None
    depth = sum(name.endswith("attn.qkv.weight") for name in backbone)
    found = {
        "arch": sizes[width],
        "depth": 0 if depth == ARCHITECTURES[sizes[width]][1] else depth,
        "patch_size": patch,
        "ffn_layer": "swiglu" if "blocks.0.mlp.fc1_g.weight" in backbone else "mlp",
        "qkv_bias": "blocks.0.attn.q_bias" in backbone,
        "layerscale": 1e-5 if "blocks.0.gamma_1" in backbone else 0.0,
        "num_register_tokens": backbone["reg_token"].shape[1] if "reg_token" in backbone else 0,
        "positions": "learned" if "pos_embed" in backbone else "rope",
    }
    if "pos_embed" in backbone:
        found["position_grid"] = math.isqrt(backbone["pos_embed"].shape[1])
    return {f"student.{key}": value for key, value in found.items()}


def to_lingbot(backbone: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of a RoPE `Backbone` as LingBot-Vision's `model.pt` holds them."""
    theirs = renamed(backbone, _LINGBOT)
    if "blocks.0.mlp.w1.weight" in theirs:
        theirs = renamed(theirs, ((r"fc2", "w3"),))
    for stem in [name.removesuffix("q_bias") for name in theirs if name.endswith("q_bias")]:
        query, value = theirs.pop(f"{stem}q_bias"), theirs.pop(f"{stem}v_bias")
        theirs[f"{stem}qkv.bias"] = torch.cat([query, torch.zeros_like(query), value])
        theirs[f"{stem}qkv.bias_mask"] = torch.tensor([1.0, 0.0, 1.0]).repeat_interleave(len(query))
    return theirs | {"rope_embed.periods": 100 ** (torch.arange(16) / 16)}
