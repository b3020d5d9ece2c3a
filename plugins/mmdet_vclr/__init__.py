"""v-CLR for MMDetection. Importing this package, as `custom_imports` does, registers its parts."""

from importlib.util import find_spec

from shapefirst.versions import DETECTION, require

if not all(find_spec(name) for name in ("mmdet", "mmcv", "mmengine")):
    raise ImportError(
        "mmdet_vclr needs MMDetection: install mmcv for your torch, then pip install 'shapefirst[mmdet]'"
    )
require(DETECTION)

from mmdet_vclr.checkpoints import PlainCheckpointHook, export_detector, load_detector
from mmdet_vclr.dataset import OpenWorldDataset
from mmdet_vclr.detector import VCLR, VCLRTeacherHook
from mmdet_vclr.masks import LoadDeferredMasks
from mmdet_vclr.metric import OpenWorldRecall
from mmdet_vclr.transforms import LoadRandomView, PackVCLRInputs, VCLRDataPreprocessor

__all__ = [
    "VCLR",
    "LoadDeferredMasks",
    "LoadRandomView",
    "OpenWorldDataset",
    "OpenWorldRecall",
    "PackVCLRInputs",
    "PlainCheckpointHook",
    "VCLRDataPreprocessor",
    "VCLRTeacherHook",
    "export_detector",
    "load_detector",
]
