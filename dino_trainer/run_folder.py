"""A run's output folder, which no other run may write over."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from omegaconf import DictConfig, OmegaConf
from yaml import YAMLError

from dino_trainer.checkpoints import Checkpoint, last_checkpoint, last_export
from dino_trainer.keys import flatten
from shapefirst.errors import InputError
from shapefirst.files import differences, remove_drafts, replacing
from shapefirst.runtime import gather, rank

logger = logging.getLogger(__name__)
_OWN = ("train.output_dir", "train.num_workers", "optim.lr")  # keys whose change is not worth a word


@contextmanager
def claimed(config: DictConfig, resume: bool) -> Iterator[Checkpoint | None]:
    """Hold `train.output_dir` for this run, and give the checkpoint to resume. Every rank must call it."""
    folder, wanted = Path(config.train.output_dir), flatten(config)
    wanted = {key: value for key, value in wanted.items() if key not in _OWN}
    elsewhere, path = "choose another --output-dir", folder / "config.yaml"
    last, stored = last_checkpoint(folder), {}
    with suppress(OSError, ValueError, AttributeError, YAMLError):
        stored = flatten(OmegaConf.load(path))
    if path.exists() and not {"optim.lr", "checkpointing.period"} <= stored.keys():
        raise InputError(f"{path} was not written by dino-trainer, which would replace it; {elsewhere}")
    if last and not resume:
        raise InputError(f"{folder} holds a run, which --no-resume would replace; delete it, or {elsewhere}")
    if not last and last_export(folder) and (not stored or differences(stored, wanted)):
        raise InputError(f"{folder} holds another run's exports; delete them, or {elsewhere}")
    checkpoint = Checkpoint(last) if last else None
    if checkpoint and (changes := differences(checkpoint.config, wanted)):
        logger.warning("the config is not the checkpoint's: %s", changes)
    gather(None)  # no rank writes before all have looked
    if rank() > 0:
        yield checkpoint
        return
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    with (folder / "logs" / "lock").open("w") as lock:
        with suppress(OSError):  # of a file system without locks
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"another run is training into {folder}; {elsewhere}") from error
        for place in (folder, *folder.glob("eval/*")):
            remove_drafts(place)
        yield checkpoint


def write_config(config: DictConfig) -> None:
    """Write `config.yaml`."""
    with replacing(Path(config.train.output_dir, "config.yaml")) as draft:
        OmegaConf.save(config, draft)
