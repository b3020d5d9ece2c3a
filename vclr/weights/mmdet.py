"""Checkpoints of `mmdet_vclr`, read without MMDetection."""

import ast
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from shapefirst.errors import InputError
from vclr.weights.portable import Portable, Settings, apply_rules, renamed

KIND = "vclr-mmdet"

_RULES = (
    (r"^detector\.(?=backbone|neck)", ""),
    (r"^detector\.dn_query_generator\.", "denoising."),
    (r"^detector\.", "transformer."),
    (r"^(neck\..*)\.gn\.", r"\1.norm."),
    (r"\.level_embed$", ".level_embeds"),
    (r"\.query_embedding\.", ".tgt_embed."),
    (r"\.memory_trans_fc\.", ".enc_output."),
    (r"\.memory_trans_norm\.", ".enc_output_norm."),
    (r"\.pos_trans_fc\.", ".pos_trans."),
    (r"\.self_attn\.", ".attentions.0."),
    (r"\.cross_attn\.", ".attentions.1."),
    (r"^(transformer\..*)\.ffn\.", r"\1.ffns.0."),
    (r"\.bbox_head\.cls_branches\.", ".decoder.class_embed."),
    (
        r"\.bbox_head\.reg_branches\.(\d+)\.(\d)",
        lambda m: f".decoder.bbox_embed.{m[1]}.layers.{int(m[2]) // 2}",
    ),
    # ResNet
    (r"^backbone\.(?=conv1|bn1|layer)", "backbone.model."),
    # Swin
    (r"^backbone\.patch_embed\.projection\.", "backbone.features.0.0."),
    (r"^backbone\.patch_embed\.norm\.", "backbone.features.0.2."),
    (r"^backbone\.stages\.(\d)\.blocks\.", lambda m: f"backbone.features.{2 * int(m[1]) + 1}."),
    (r"^backbone\.stages\.(\d)\.downsample\.", lambda m: f"backbone.features.{2 * int(m[1]) + 2}.merge."),
    (r"^backbone\.norm(\d)\.", r"backbone.norms.\1."),
    (r"\.w_msa\.", "."),
    (r"\.ffn\.layers\.0\.0\.", ".mlp.0."),
    (r"\.ffn\.layers\.1\.", ".mlp.3."),
)


def portable_name(key: str) -> str:
    """The portable name of a branch's tensor. Swin's patch merging, which needs more, is marked `.merge.`."""
    return apply_rules(_RULES, key)


def parse_config(text: str) -> dict[str, Any]:
    """The `model` and `test_dataloader` of the config text in a checkpoint, which is never executed."""

    def value(node: Any) -> Any:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "dict":
            return {item.arg: value(item.value) for item in node.keywords} | dict(*map(value, node.args))
        if isinstance(node, ast.Dict):
            return dict(zip(map(value, node.keys), map(value, node.values), strict=True))
        return (
            list(map(value, node.elts)) if isinstance(node, ast.List | ast.Tuple) else ast.literal_eval(node)
        )

    try:
        names = {
            ast.unparse(line.targets[0]): line.value
            for line in ast.parse(text).body
            if isinstance(line, ast.Assign)
        }
        return {name: value(names[name]) for name in ("model", "test_dataloader")}
    except (SyntaxError, ValueError, KeyError) as error:
        raise InputError(
            f"the checkpoint's config lacks a plain model or test_dataloader ({error})"
        ) from error


def predicting_branch(config: Mapping[str, Any], state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of the teacher or the student, whichever predicts, from the `state` of a whole `VCLR`."""
    prefix = config["model"].get("predict_with", "teacher") + "."
    tensors = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    if not tensors:
        raise InputError(f"the checkpoint has no {prefix}* tensors, so it is no checkpoint of a VCLR model")
    return tensors


def from_branch(config: Mapping[str, Any], branch: Mapping[str, Tensor]) -> Portable:
    """From the tensors of one branch and its `config`, as `parse_config` gives it."""
    tensors = {}
    for key, value in renamed(branch, portable_name).items():
        if (
            ".merge." in key
        ):  # the host lists a channel's four pixels row by row; Swin, pixels column by column
            value = value.unflatten(-1, (-1, 2, 2)).transpose(-3, -1).flatten(-3)
        tensors[key.replace(".merge.", ".")] = value
        if key.startswith("neck.") and key.endswith(".conv.weight"):
            tensors.setdefault(key.removesuffix("weight") + "bias", torch.zeros(len(value)))
    return Portable(_settings(config["model"], config["test_dataloader"]["dataset"]["pipeline"]), tensors)


def _require(name: str, part: Mapping[str, Any], default: Any = None, **wanted: Any) -> None:
    """Refuse a value that changes the arithmetic but no shape. A missing one is `default`, if given."""
    for key, value in wanted.items():
        if (found := part.get(key, value if default is None else default)) != value:
            raise InputError(
                f"the model cannot run without MMDetection, as {name}.{key} is {found!r}, not {value!r}; "
                "use mmdet_vclr.export_detector"
            )


def _settings(model: Mapping[str, Any], pipeline: list[Mapping[str, Any]]) -> Settings:
    pixels, neck, positions = model["data_preprocessor"], model["neck"], model["positional_encoding"]
    resizes = [step for step in pipeline if "Resize" in step["type"]] or [{}]
    _require("model", model, False, as_two_stage=True, with_box_refine=True)
    _require("data_preprocessor", pixels, False, bgr_to_rgb=True)
    _require("data_preprocessor", pixels, pad_size_divisor=1)
    _require("neck", neck, "the default", type="ChannelMapper", act_cfg=None)
    _require("positional_encoding", positions, False, normalize=True)
    _require("the test pipeline's resize", resizes[0], False, type="Resize", keep_ratio=True)
    encoder, decoder = model["encoder"]["layer_cfg"], model["decoder"]["layer_cfg"]
    heads = decoder.get("self_attn_cfg", {}).get("num_heads", 8)
    for layer, attention in ((encoder, "self_attn_cfg"), (decoder, "cross_attn_cfg")):
        _require(attention, layer.get(attention, {}), 8, num_heads=heads)
        _require("ffn_cfg.act_cfg", layer.get("ffn_cfg", {}).get("act_cfg", {}), type="ReLU")
    return Settings(
        backbone=_backbone(model["backbone"]),
        queries=model.get("num_queries", 100),
        heads=heads,
        groups=(neck.get("norm_cfg") or {}).get("num_groups", 32),
        temperature=positions.get("temperature", 10000),
        offset=positions.get("offset", 0.0),
        box_eps=1e-5,
        mean=pixels.get("mean") or (0, 0, 0),
        std=pixels.get("std") or (1, 1, 1),
        size=sorted(resizes[0]["scale"]),
        antialias=False,
        **(model.get("test_cfg") or {}),
    )


def _backbone(config: Mapping[str, Any]) -> dict[str, Any]:
    stages = list(config.get("out_indices", range(4)))
    if config["type"] == "SwinTransformer":
        _require("backbone", config, qk_scale=None, act_cfg={"type": "GELU"}, strides=[4, 2, 2, 2])
        names = {"embed_dims": "dim", "depths": "depths", "num_heads": "heads", "window_size": "window"}
        return {"type": "swin", "stages": stages} | {
            names[key]: config[key] for key in names if key in config
        }
    count = config.get("num_stages", 4)
    _require("backbone", config, type="ResNet", strides=[1, 2, 2, 2][:count], dilations=[1] * count)
    options = {"stages": [stage + 1 for stage in stages], "stride_in_1x1": config.get("style") == "caffe"}
    return {"type": "timm", "name": f"resnet{config['depth']}", **options}
