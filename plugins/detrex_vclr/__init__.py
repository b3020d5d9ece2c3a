"""v-CLR for detrex and detectron2, as parts for a LazyConfig."""

from importlib.util import find_spec

from shapefirst.versions import DETECTION, require

if find_spec("detectron2") is None:
    raise ImportError(
        "detrex_vclr needs detectron2 0.6 or later: install it for your torch. detrex is optional"
    )
require(DETECTION)

from detrex_vclr.dataset import load_dataset, register_dataset
from detrex_vclr.evaluator import OpenWorldEvaluator
from detrex_vclr.mapper import ViewMapper
from detrex_vclr.model import VCLR, pack_targets
from detrex_vclr.optimizer import ClippedAdamW, parameter_groups

__all__ = [
    "VCLR",
    "ClippedAdamW",
    "OpenWorldEvaluator",
    "ViewMapper",
    "load_dataset",
    "pack_targets",
    "parameter_groups",
    "register_dataset",
]
