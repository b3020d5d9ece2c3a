"""The training loop."""

import logging
import math
import time
from dataclasses import asdict
from pathlib import Path

import torch
from omegaconf import DictConfig
from torch import nn
from torch.optim import AdamW
from torch.utils.data import DataLoader

from dino_trainer.checkpoints import (
    Checkpoint,
    export_teacher,
    find_checkpoint,
    save_checkpoint,
)
from dino_trainer.data.skipping import FAULTS, SkippedFiles
from dino_trainer.meta_arch import MetaArch, Tensors
from dino_trainer.metrics import MetricLog
from dino_trainer.optimizer import apply_schedule, build_optimizer
from dino_trainer.parallel import prepare, reshard, uses_bf16
from dino_trainer.registry import Registry
from dino_trainer.run_folder import claimed, write_config
from dino_trainer.schedules import schedule_at, total_steps
from dino_trainer.sharded import unsharded
from shapefirst.runtime import default_device, mean_over_ranks, rank, usable_cores

logger = logging.getLogger(__name__)


class Trainer:
    """A model and its optimiser, on this rank's device."""

    def __init__(self, config: DictConfig, registry: Registry, resumed: Checkpoint | None = None) -> None:
        self.config, self.device = config, default_device()
        torch.manual_seed(config.train.seed)
        self.model: MetaArch = registry.meta_architectures[config.MODEL.META_ARCHITECTURE](config, registry)
        if resumed is None:
            before = find_checkpoint(Path(config.MODEL.WEIGHTS)) if config.MODEL.WEIGHTS else None
            if before:
                before.restore(self.model, None, config)
            self.model.start(restored=before is not None)
        self.network = prepare(self.model.train(), config.train, self.device)
        self.optimizer: AdamW = build_optimizer(self.model.student, config.optim)
        if resumed:
            resumed.restore(self.model, self.optimizer, config)

    def step(self, step: int, batch: Tensors) -> dict[str, float]:
        """Train on one batch. Returns the schedule, and the losses and metrics averaged over the ranks."""
        config, schedule = self.config, schedule_at(self.config, step)
        # A seed for each step and rank, so that a resumed run draws what an uninterrupted one would.
        torch.manual_seed(hash((config.train.seed, step, rank())))
        batch = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}
        with torch.autocast(self.device.type, torch.bfloat16, enabled=uses_bf16(config.train, self.device)):
            losses, metrics = self.network(batch, schedule)
        total = torch.stack(list(losses.values())).sum()
        self.optimizer.zero_grad()
        total.backward()
        reshard(self.model)
        limit = config.optim.clip_grad or math.inf
        norms = [
            unsharded(nn.utils.clip_grad_norm_(part.parameters(), limit))
            for part in self.model.student.values()
        ]

        scalars = {**losses, "total_loss": total, "grad_norm": torch.stack(norms).norm(), **metrics}
        means = mean_over_ranks(torch.stack([value.float() for value in scalars.values()]))
        values = dict(zip(scalars, means.tolist(), strict=True))
        for name in (*losses, "grad_norm"):
            if not math.isfinite(values[name]):
                raise FloatingPointError(
                    f"{name} is {values[name]} at step {step}; the last checkpoint is untouched"
                )
        apply_schedule(self.optimizer, schedule)
        self.optimizer.step()
        self.model.after_step(schedule)
        return {name: value for name, value in asdict(schedule).items() if name != "iteration"} | values


def train(config: DictConfig, registry: Registry, *, resume: bool = True) -> None:
    """Train into `train.output_dir`, going on from its last checkpoint if `resume` and there is one."""
    with claimed(config, resume) as checkpoint:
        _train(config, registry, checkpoint)


def _train(config: DictConfig, registry: Registry, checkpoint: Checkpoint | None) -> None:
    folder, total = Path(config.train.output_dir), total_steps(config)
    trainer = Trainer(config, registry, checkpoint)
    model, batches, start = trainer.model, trainer.model.batches(), checkpoint.step + 1 if checkpoint else 0
    skipped = SkippedFiles(getattr(batches, "files", 0))
    if checkpoint:
        logger.info("resuming from %s: %d of %d steps are done", checkpoint.path, start, total)
    if rank() == 0:
        write_config(config)
        log = MetricLog(folder / "training_metrics.json", start, total)

    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(start, total),
        num_workers=min(config.train.num_workers, usable_cores()),
        pin_memory=trainer.device.type == "cuda",
    )
    began = time.perf_counter()
    for step, batch in enumerate(loader, start):
        waited = time.perf_counter() - began
        skipped.add(batch.pop(FAULTS, ()), config.train.batch_size_per_gpu)
        values = trainer.step(step, batch) | {"skipped_files": len(skipped.faults)}
        if rank() == 0:
            log.add(step, {"iter_time": time.perf_counter() - began, "data_time": waited, **values})
        # The export comes first, so that a run whose last checkpoint exists has nothing left to do.
        if _due(step, config.evaluation.eval_period_iterations, total):
            logger.info("exported %s", export_teacher(folder, step, model, config))
        if _due(step, config.checkpointing.period, total):
            save_checkpoint(folder, step, model, trainer.optimizer, config)
        began = time.perf_counter()


def _due(step: int, period: int, total: int) -> bool:
    return step == total - 1 or (period > 0 and (step + 1) % period == 0)
