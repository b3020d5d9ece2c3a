"""Defaults, a YAML file and dotted overrides, merged and checked."""

import logging
import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dino_trainer.backbone import ARCHITECTURES
from dino_trainer.registry import Registry
from dino_trainer.ssl_meta_arch import SSLMetaArch
from shapefirst.errors import InputError
from shapefirst.runtime import world_size

logger = logging.getLogger(__name__)

# DINOv2's keys that have nothing to act on here.
_IDLE = (
    "compute_precision",
    "train.saveckp_freq",
    "train.cache_dataset",
    "student.block_chunks",
    "student.interpolate_antialias",
    "student.interpolate_offset",
)
# DINOv2's keys that can only have their default value here.
_FIXED = {"student.proj_bias": True, "student.ffn_bias": True, "student.pretrained_weights": ""}
_CHOICES = {
    "student.arch": tuple(ARCHITECTURES),
    "student.ffn_layer": ("mlp", "swiglu", "swiglufused"),
    "train.centering": ("centering", "sinkhorn_knopp"),
    "train.precision": ("auto", "fp32", "bf16"),
    "optim.scaling_rule": ("sqrt_wrt_1024",),
}
_POSITIVE = (
    "batch_size_per_gpu",
    "OFFICIAL_EPOCH_LENGTH",
    "optim.epochs",
    "patch_size",
    "crops_size",
    "teacher_temp",
    "prototypes",
    "_dim",
    "nlayers",
    "checkpointing.period",
    "max_to_keep",
    "rope_rescale_coords",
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


def load_config(file: Path | None, overrides: Sequence[str] = ()) -> tuple[DictConfig, Registry]:
    """The checked config, with `optim.lr` filled in, and the registry of the plugins that it names."""
    given = _read(file, overrides)
    if not isinstance(plugins := given.get("plugins", []), list):
        raise InputError(f"plugins must be a list, such as [{plugins}]")
    registry = Registry(meta_architectures={"SSLMetaArch": SSLMetaArch})
    registry.add_plugins(plugins)
    config = cast(
        DictConfig,
        OmegaConf.merge(OmegaConf.load(Path(__file__).with_name("defaults.yaml")), registry.defaults),
    )
    defaults = flatten(config)
    if idle := [name for name in _IDLE if any(key.startswith(name) for key in given)]:
        logger.warning("these keys of DINOv2 have no effect here: %s", ", ".join(idle))
    given = {key: value for key, value in given.items() if not key.startswith(_IDLE)}
    choices = {**_CHOICES, "MODEL.META_ARCHITECTURE": tuple(registry.meta_architectures)}
    if faults := [
        f"{key} {fault}" for key, value in given.items() if (fault := _fault(key, value, defaults, choices))
    ]:
        raise InputError("the config has mistakes:\n  " + "\n  ".join(faults))
    for key in given.keys() & defaults.keys():
        OmegaConf.update(config, key, given[key])
    for key in ("global_crops_size", "local_crops_size"):
        if config.crops[key] % config.student.patch_size:
            raise InputError(f"crops.{key} ({config.crops[key]}) is no multiple of student.patch_size")
    config.optim.lr = config.optim.base_lr * math.sqrt(config.train.batch_size_per_gpu * world_size() / 1024)
    return config, registry


def _read(file: Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        if "=" not in override:
            raise InputError(f"an override has the form key=value, and {override!r} does not")
    try:
        stored = OmegaConf.load(file) if file else OmegaConf.create()
        if not isinstance(stored, DictConfig):
            raise InputError(f"{file} must hold keys and values, not a list")
        return flatten(OmegaConf.merge(stored, OmegaConf.from_dotlist(list(overrides))))
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeError, TypeError) as error:
        raise InputError(f"cannot read the config: {error}") from error


def _fault(key: str, value: Any, defaults: Mapping[str, Any], choices: Mapping[str, Any]) -> str | None:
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
    if key.endswith(_FRACTIONS) and (max(numbers) > 1 or numbers != sorted(numbers)):
        return f"must lie in [0, 1], the least first, not {value!r}"
    return None


def _same_kind(value: Any, default: Any) -> bool:
    if isinstance(default, list):
        return isinstance(value, list) and (
            not default or (len(value) == len(default) and all(map(_same_kind, value, default)))
        )
    return type(value) is type(default) or (type(default), type(value)) == (float, int)
