"""A training process: its place among the ranks, and its log."""

import logging
from collections.abc import Sequence
from pathlib import Path

from dino_trainer.config import load_config
from dino_trainer.loop import train
from shapefirst.runtime import launched_ranks, rank


def launch(file: Path | None, overrides: Sequence[str], output_dir: Path | None, *, resume: bool) -> None:
    """Train alone, or as one of the ranks that `torchrun` started."""
    with launched_ranks(trains=True):
        logger = logging.getLogger("dino_trainer")
        logger.setLevel(logging.INFO if rank() == 0 else logging.ERROR)
        _attach(logger, logging.StreamHandler())
        config, registry = load_config(file, overrides)
        if output_dir is not None:
            config.train.output_dir = str(output_dir)
        if rank() == 0:
            path = Path(config.train.output_dir, "logs", "log.txt")
            path.parent.mkdir(parents=True, exist_ok=True)
            _attach(logger, logging.FileHandler(path, encoding="utf-8"))
        train(config, registry, resume=resume)


def _attach(logger: logging.Logger, handler: logging.Handler) -> None:
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
