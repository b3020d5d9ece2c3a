"""Masks that are drawn once, after all flips, resizes and crops."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import mmcv
import numpy as np
from mmdet.datasets.transforms import LoadAnnotations
from mmdet.registry import TRANSFORMS
from mmdet.structures.mask import BitmapMasks

from vclr.data import rle


class DeferredMasks(BitmapMasks):
    """Each of those changes only picks rows and columns, so it is enough to keep which.

    Pixel (y, x) of a mask is pixel (`rows[y]`, `columns[x]`) of its RLE. Any other method draws the masks.
    """

    def __init__(self, rles: Sequence[rle.Rle], rows: np.ndarray, columns: np.ndarray) -> None:
        self.rles, self.rows, self.columns = rles, rows, columns
        self.height, self.width = len(rows), len(columns)

    @cached_property
    def masks(self) -> np.ndarray:
        masks = np.zeros((len(self), self.height, self.width), np.uint8)
        for mask, source in zip(masks, self.rles, strict=True):
            left, top, width, height = rle.annotation(source)["bbox"]
            (y,) = np.nonzero((self.rows >= top) & (self.rows < top + height))
            (x,) = np.nonzero((self.columns >= left) & (self.columns < left + width))
            if len(y) and len(x):
                pixels = rle.decode(source, *source["size"]).numpy()
                mask[y[0] : y[-1] + 1, x[0] : x[-1] + 1] = pixels[:, self.columns[x]][self.rows[y]]
        return masks

    def _with(self, rows: np.ndarray, columns: np.ndarray) -> "DeferredMasks":
        return DeferredMasks(self.rles, rows, columns)

    def __len__(self) -> int:
        return len(self.rles)

    def __getitem__(self, index: Any) -> BitmapMasks:
        chosen = np.atleast_1d(np.arange(len(self))[index])
        return DeferredMasks([self.rles[one] for one in chosen], self.rows, self.columns)

    def flip(self, flip_direction: str = "horizontal") -> BitmapMasks:
        down, across = {"horizontal": (1, -1), "vertical": (-1, 1), "diagonal": (-1, -1)}[flip_direction]
        return self._with(self.rows[::down], self.columns[::across])

    def crop(self, bbox: np.ndarray) -> BitmapMasks:
        left, top, right, bottom = bbox.clip(0, [self.width, self.height] * 2)
        return self._with(self.rows[top : max(bottom, top + 1)], self.columns[left : max(right, left + 1)])

    def resize(self, out_shape: Sequence[int], interpolation: str = "nearest") -> BitmapMasks:
        if interpolation != "nearest":
            return super().resize(out_shape, interpolation)
        sides = zip((self.rows, self.columns), out_shape, strict=True)
        return self._with(
            *(mmcv.imresize(old[None], (size, 1), interpolation="nearest")[0] for old, size in sides)
        )

    def rescale(self, scale: Any, interpolation: str = "nearest") -> BitmapMasks:
        return self.resize(mmcv.rescale_size((self.width, self.height), scale)[::-1], interpolation)


@TRANSFORMS.register_module()
class LoadDeferredMasks(LoadAnnotations):
    """`LoadAnnotations(with_mask=True)`, with the same masks in the end, found sooner."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments | {"with_mask": True})

    def _load_masks(self, results: dict[str, Any]) -> None:
        size = results["ori_shape"]
        rles = [rle.from_segmentation(item["mask"], *size) for item in results["instances"]]
        results["gt_masks"] = DeferredMasks(rles, *(np.arange(side, dtype=np.int32) for side in size))
