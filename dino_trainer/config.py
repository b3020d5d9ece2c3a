"""Defaults, a YAML file and dotted overrides, merged and checked."""

import logging
import math
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from dino_trainer.backbone import ARCHITECTURES
from dino_trainer.keys import CHOICES, fault, flatten, with_defaults
from dino_trainer.pretrained import Pretrained, read_pretrained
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


def load_config(file: Path | None, overrides: Sequence[str] = ()) -> tuple[DictConfig, Registry]:
    """The checked config, with `optim.lr` filled in, and the registry of the plugins that it names.

    What it leaves open about the architecture comes from the pretrained weights that it names.
    """
    given = _read(file, overrides)
    if not isinstance(plugins := given.get("plugins", []), list):
        raise InputError(f"plugins must be a list, such as [{plugins}]")
    registry = Registry(meta_architectures={"SSLMetaArch": SSLMetaArch})
    registry.add_plugins(plugins)
    config = with_defaults(registry.defaults)
    defaults = flatten(config)
    if idle := [name for name in _IDLE if any(key.startswith(name) for key in given)]:
        logger.warning("these keys of DINOv2 have no effect here: %s", ", ".join(idle))
    given = {key: value for key, value in given.items() if not key.startswith(_IDLE)}
    choices = {**CHOICES, "MODEL.META_ARCHITECTURE": tuple(registry.meta_architectures)}
    if faults := [
        f"{key} {why}" for key, value in given.items() if (why := fault(key, value, defaults, choices))
    ]:
        raise InputError("the config has mistakes:\n  " + "\n  ".join(faults))
    if source := given.get("student.pretrained_weights"):
        given = _follow(read_pretrained(source), given, "student.")
    if given.get("distillation.enabled"):
        if not given.get("distillation.checkpoint_path"):
            raise InputError("distillation.enabled needs a teacher in distillation.checkpoint_path")
        given = _follow(read_pretrained(given["distillation.checkpoint_path"]), given, "head")
    for key in given.keys() & defaults.keys():
        OmegaConf.update(config, key, given[key])
    for key in ("global_crops_size", "local_crops_size", "gram_teacher_crops_size"):
        if config.MODEL.META_ARCHITECTURE == "SSLMetaArch" and config.crops[key] % config.student.patch_size:
            raise InputError(
                f"crops.{key} ({config.crops[key]}) is no multiple of "
                f"student.patch_size ({config.student.patch_size})"
            )
    config.optim.lr = config.optim.base_lr * math.sqrt(config.train.batch_size_per_gpu * world_size() / 1024)
    return config, registry


def _follow(pretrained: Pretrained, given: Mapping[str, Any], part: str) -> dict[str, Any]:
    """`given`, completed by those settings of `pretrained` whose keys hold `part`."""
    settings = {key: value for key, value in pretrained.settings.items() if part in key}
    if conflicts := [
        f"{key} is {given[key]!r}, and they have {value!r}"
        for key, value in settings.items()
        if key in given and not _fits(key, given[key], value, settings)
    ]:
        raise InputError(
            f"the config does not fit the weights in {pretrained.source}:\n  " + "\n  ".join(conflicts)
        )
    return settings | dict(given)


def _fits(key: str, value: Any, found: Any, settings: Mapping[str, Any]) -> bool:
    if key == "student.depth":  # the first blocks alone will do
        usual = ARCHITECTURES[settings["student.arch"]][1]
        return (value or usual) <= (found or usual)
    if key == "student.layerscale":
        return bool(value) == bool(found)
    return found == ("swiglu" if value == "swiglufused" else value)


def _read(file: Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        if "=" not in override:
            raise InputError(f"an override has the form key=value, and {override!r} does not")
    try:
        return flatten(
            OmegaConf.merge(
                {},
                *(_lineage(_recipe(file, Path())) if file else ()),
                OmegaConf.from_dotlist(list(overrides)),
            )
        )
    except (yaml.YAMLError, OmegaConfBaseException, UnicodeError, TypeError) as error:
        raise InputError(f"cannot read the config: {error}") from error


def _recipe(name: Path, folder: Path) -> Path:
    """The file `name` in `folder`, or else the shipped recipe that it names, with or without its folders."""
    shipped = Path(str(resources.files("shapefirst.configs")))
    places = folder / name, shipped / "dino" / name, shipped / name.as_posix().removeprefix("configs/")
    if found := next(filter(Path.is_file, places), None):
        return found
    recipes = [path.relative_to(shipped).as_posix() for path in shipped.rglob("*.yaml")]
    hint = "".join(f"; did you mean {close}?" for close in get_close_matches(str(name), recipes, n=1))
    raise InputError(f"{folder / name} is neither a file nor a shipped recipe{hint}")


def _lineage(file: Path, heirs: tuple[Path, ...] = ()) -> list[DictConfig]:
    """The files that `file` names under `base`, beside it or among the shipped recipes, and then itself."""
    if file.resolve() in heirs:
        raise InputError(f"{file} is its own base")
    stored = OmegaConf.load(file)
    if not isinstance(stored, DictConfig):
        raise InputError(f"{file} must hold keys and values, not a list")
    names, lineage = stored.pop("base", []), []
    for name in names if isinstance(names, list | ListConfig) else [names]:
        lineage += _lineage(_recipe(Path(str(name)), file.parent), (*heirs, file.resolve()))
    return [*lineage, stored]
