"""A backbone as one folder that timm and LingBot-Vision's loader both open."""

from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf

from dino_trainer.backbone import timm_arguments
from dino_trainer.layouts import to_lingbot
from dino_trainer.pretrained import read_pretrained
from shapefirst.files import refuse_existing, replacing, write_json
from shapefirst.weights import save_tensors

# timm takes the norms' epsilon from a model's name, and all else from the arguments.
_TIMM_MODELS = {"rope": "vit_small_patch16_lingbot", "learned": "eva02_small_patch14_224"}
_SIZE = 512  # pixels: what both suggest for inputs


def export_backbone(source: str, folder: Path, *, overwrite: bool = False) -> list[str]:
    """Write the backbone of `source`, named as `student.pretrained_weights` is. Returns who can open it."""
    names = "model.safetensors", "config.json", "model.pt"
    refuse_existing(
        [folder / name for name in names], overwrite, [Path(source), *(Path(source, name) for name in names)]
    )
    pretrained = read_pretrained(source)
    backbone, student = pretrained.backbone(), pretrained.config().student
    tensors = {name: tensor.contiguous() for name, tensor in backbone.state_dict().items()}
    save_tensors(
        folder / "model.safetensors", {name: value for name, value in tensors.items() if name != "mask_token"}
    )
    side = _SIZE // 16 * student.patch_size
    inputs = {"input_size": [3, side, side], "crop_pct": 1.0, "interpolation": "bilinear", "num_classes": 0}
    inputs |= {name: backbone.get_buffer(name).flatten().tolist() for name in ("mean", "std")}
    write_json(
        folder / "config.json",
        {
            "architecture": _TIMM_MODELS[student.positions],
            "model_args": timm_arguments(student) | {"ref_feat_shape": None},
            "pretrained_cfg": inputs,
        },
        indent=1,
    )
    if student.positions != "rope" or student.depth or student.arch == "vit_tiny":
        (folder / "model.pt").unlink(missing_ok=True)  # of the export that this one replaces
        return ["timm"]
    with replacing(folder / "model.pt") as draft, draft.open("wb") as file:
        torch.save(to_lingbot(tensors), file)
    for size in "sblg":  # its loader picks one by the folder's name
        with replacing(folder / "configs" / f"lbot_vision_vit{size}.yaml") as draft:
            OmegaConf.save(_lingbot_config(student), draft)
    return ["timm", "LingBot-Vision"]


def _lingbot_config(student: DictConfig) -> DictConfig:
    shared = {key: student[key] for key in ("arch", "patch_size", "qkv_bias", "num_register_tokens")}
    details = {
        "norm_layer": "layernormbf16",
        "ffn_layer": student.ffn_layer,
        "mask_k_bias": True,
        "pos_embed_rope_dtype": "fp32",
    }
    shared |= {
        "layerscale": student.layerscale or None,
        "proj_bias": True,
        "ffn_bias": True,
        "lbot_vision": details,
    }
    return OmegaConf.create({"student": shared, "crops": {"global_crops_size": _SIZE}})
