"""The config's keys: their defaults, and what each may hold."""

from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from dino_trainer.backbone import ARCHITECTURES
from shapefirst.limits import SIDE

# DINOv2's keys that can only have their default value here.
_FIXED = {"student.proj_bias": True, "student.ffn_bias": True}
CHOICES = {
    "student.arch": tuple(ARCHITECTURES),
    "student.ffn_layer": ("mlp", "swiglu", "swiglufused"),
    "student.positions": ("rope", "learned"),
    "train.centering": ("centering", "sinkhorn_knopp"),
    "train.precision": ("auto", "fp32", "bf16"),
    "optim.scaling_rule": ("sqrt_wrt_1024",),
}
_POSITIVE = (
    "batch_size_per_gpu",
    "OFFICIAL_EPOCH_LENGTH",
    "optim.epochs",
    "patch_size",
    "global_crops_size",
    "local_crops_size",
    "teacher_temp",
    "prototypes",
    "_dim",
    "nlayers",
    "checkpointing.period",
    "max_to_keep",
    "rope_rescale_coords",
    "position_grid",
)
_FRACTIONS = ("probability", "min_max", "crops_scale", "momentum_teacher", "drop_path_rate", "beta1", "beta2")


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """The leaves of a config or a nested dict, by dotted key."""
    tree = OmegaConf.to_container(tree, resolve=True) if OmegaConf.is_config(tree) else tree
    leaves: dict[str, Any] = {}
    for key, value in tree.items():
        leaves.update(
            flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return leaves


def with_defaults(*configs: Any) -> DictConfig:
    """`configs` merged over the trainer's defaults, unchecked."""
    return cast(
        DictConfig, OmegaConf.merge(OmegaConf.load(Path(__file__).with_name("defaults.yaml")), *configs)
    )


def fault(key: str, value: Any, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> str | None:
    """What is wrong with one given value, if anything."""
    if key in _FIXED:
        return None if value == _FIXED[key] else f"is not supported, except as {_FIXED[key]!r}"
    if key not in defaults:
        if not any(known.startswith(key.split(".")[0] + ".") for known in defaults) and "." in key:
            hint = "is its plugin listed under plugins?"
        else:
            hint = "the default config lists all keys"
        close = get_close_matches(key, defaults, n=1, cutoff=0.75)
        return f"is not a known key; {f'did you mean {close[0]}?' if close else hint}"
    if key in choices:
        return None if value in choices[key] else f"must be one of {', '.join(choices[key])}, not {value!r}"
    default = defaults[key]
    if not _same_kind(value, default):
        return f"must be a value like {default!r}, not {value!r}"
    numbers = [item for item in (value if isinstance(value, list) else [value]) if type(item) in (int, float)]
    if any(not number >= 0 or (number == 0 and key.endswith(_POSITIVE)) for number in numbers):
        return f"must be {'above 0' if key.endswith(_POSITIVE) else '0 or more'}, not {value!r}"
    if key.endswith("crops_size") and value > SIDE:
        return f"may be {SIDE} at most, not {value}"
    if key.endswith(_FRACTIONS) and (max(numbers) > 1 or numbers != sorted(numbers)):
        return f"must lie in [0, 1], the least first, not {value!r}"
    return None


def _same_kind(value: Any, default: Any) -> bool:
    if isinstance(default, list):
        return isinstance(value, list) and (
            not default or (len(value) == len(default) and all(map(_same_kind, value, default)))
        )
    return type(value) is type(default) or (type(default), type(value)) == (float, int)
