"""An endless shuffled stream of batches, each a function of the seed and its step alone."""

from functools import partial
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig

from dino_trainer.data.crops import MultiCrop
from dino_trainer.data.masking import batch_masks
from dino_trainer.data.shuffle import shuffled
from dino_trainer.data.skipping import FAULTS, first_readable
from dino_trainer.data.sources import Source, read
from dino_trainer.meta_arch import Batches
from shapefirst.runtime import rank, world_size


class MultiCropBatches(Batches):
    """This rank's batch of B images, by step number.

    A batch holds uint8 `global_crops` (2B, 3, H, H) and `local_crops` (nB, 3, h, h), each crop by crop,
    and the boolean random `masks` (2B, N) of the global crops. Gram anchoring adds
    `gram_crops` (2B, 3, G, G).
    """

    def __init__(self, source: Source, config: DictConfig) -> None:
        self.source, self.config, self.files = source, config, len(source)
        self.crop = MultiCrop(config.crops, gram=config.gram.use_loss)
        self.rank, self.ranks = rank(), world_size()

    def __getitem__(self, step: int) -> dict[str, Any]:
        config = self.config
        size, seed = config.train.batch_size_per_gpu, config.train.seed
        first = (step * self.ranks + self.rank) * size
        random = np.random.default_rng([seed, first, 1])
        indices = (shuffled(position, len(self.source), seed) for position in range(first, first + size))
        faults: list[str] = []
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(random.integers(1 << 63)))
            load = partial(read, self.source)
            crops = [self.crop(first_readable(load, index, self.files, faults)) for index in indices]
        side = config.crops.global_crops_size // config.student.patch_size
        masks = batch_masks(
            2 * size, side, config.ibot.mask_sample_probability, config.ibot.mask_ratio_min_max, random
        )
        batch = {name: torch.stack([some[name] for some in crops], 1).flatten(0, 1) for name in crops[0]}
        return batch | {"masks": torch.from_numpy(masks)} | ({FAULTS: faults} if faults else {})
