"""An endless shuffled stream of batches, each a function of the seed and its step alone."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor
from torch.utils.data import Dataset

from dino_trainer.data.crops import MultiCrop
from dino_trainer.data.masking import batch_masks
from shapefirst.images import read_image
from shapefirst.runtime import rank, world_size


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


class MultiCropBatches(Dataset[dict[str, Tensor]]):
    """This rank's batch of B images, by step number.

    A batch holds uint8 `global_crops` (2B, 3, H, H) and `local_crops` (nB, 3, h, h), each crop by crop,
    and the boolean random `masks` (2B, N) of the global crops.
    """

    def __init__(self, paths: Sequence[Path], config: DictConfig) -> None:
        self.paths = np.array([bytes(path) for path in paths])  # one array, which forked workers never copy
        self.config, self.crop = config, MultiCrop(config.crops)
        self.rank, self.ranks = rank(), world_size()

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        config = self.config
        size, seed = config.train.batch_size_per_gpu, config.train.seed
        first = (step * self.ranks + self.rank) * size
        random = np.random.default_rng([seed, first, 1])
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random.integers(1 << 63)))
            large, small = zip(
                *(self.crop(read_image(self._path(first + index))) for index in range(size)), strict=True
            )
        side = config.crops.global_crops_size // config.student.patch_size
        masks = batch_masks(
            2 * size, side, config.ibot.mask_sample_probability, config.ibot.mask_ratio_min_max, random
        )
        return {
            "global_crops": torch.stack(large, 1).flatten(0, 1),
            "local_crops": torch.stack(small, 1).flatten(0, 1),
            "masks": torch.from_numpy(masks),
        }

    def _path(self, position: int) -> Path:
        epoch, place = divmod(position, len(self.paths))
        return Path(os.fsdecode(self.paths[_order(self.config.train.seed, epoch, len(self.paths))[place]]))
