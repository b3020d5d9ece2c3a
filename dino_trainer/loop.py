"""The training loop."""

import logging
import math
import os
import time
from dataclasses import asdict
from pathlib import Path

import torch
from omegaconf import DictConfig, OmegaConf
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import AdamW
from torch.utils.data import DataLoader

from dino_trainer.checkpoints import export_teacher, last_checkpoint, load_checkpoint, save_checkpoint
from dino_trainer.meta_arch import MetaArch, Tensors
from dino_trainer.metrics import MetricLog
from dino_trainer.optimizer import apply_schedule, build_optimizer
from dino_trainer.registry import Registry
from dino_trainer.schedules import schedule_at, total_steps
from shapefirst.files import replacing
from shapefirst.runtime import default_device, mean_over_ranks, rank, world_size

logger = logging.getLogger(__name__)


class Trainer:
    """A model and its optimiser, on this rank's device."""

    def __init__(self, config: DictConfig, registry: Registry) -> None:
        self.config, self.device = config, default_device()
        torch.manual_seed(config.train.seed)
        build = registry.meta_architectures[config.MODEL.META_ARCHITECTURE]
        self.model: MetaArch = build(config, registry).to(self.device).train()
        self.optimizer: AdamW = build_optimizer(self.model.student, config.optim)
        self.network: nn.Module = self.model
        if world_size() > 1:
            self.network = DistributedDataParallel(self.model, broadcast_buffers=False)

    def step(self, step: int, batch: Tensors) -> dict[str, float]:
        """Train on one batch. Returns the schedule, and the losses and metrics averaged over the ranks."""
        config, schedule = self.config, schedule_at(self.config, step)
        # A seed for each step and rank, so that a resumed run draws what an uninterrupted one would.
        torch.manual_seed(hash((config.train.seed, step, rank())))
        batch = {name: tensor.to(self.device, non_blocking=True) for name, tensor in batch.items()}
        half = config.train.precision == "bf16" or (
            config.train.precision == "auto" and self.device.type == "cuda"
        )
        with torch.autocast(self.device.type, torch.bfloat16, enabled=half):
            losses, metrics = self.network(batch, schedule)
        total = torch.stack(list(losses.values())).sum()
        self.optimizer.zero_grad()
        total.backward()
        limit = config.optim.clip_grad or math.inf
        norms = [nn.utils.clip_grad_norm_(part.parameters(), limit) for part in self.model.student.values()]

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
        return {**asdict(schedule), **values}


def train(config: DictConfig, registry: Registry, *, resume: bool = True) -> None:
    """Train into `train.output_dir`, going on from its last checkpoint if `resume` and there is one."""
    folder, total = Path(config.train.output_dir), total_steps(config)
    trainer = Trainer(config, registry)
    model, batches, start = trainer.model, trainer.model.batches(), 0
    if resume and (checkpoint := last_checkpoint(folder)):
        start = load_checkpoint(checkpoint, model, trainer.optimizer, config)
        logger.info("resuming from %s: %d of %d steps are done", checkpoint, start, total)
    elif config.MODEL.WEIGHTS:
        load_checkpoint(Path(config.MODEL.WEIGHTS), model, None, config)
    if rank() == 0:
        with replacing(folder / "config.yaml") as draft:
            OmegaConf.save(config, draft)
        log = MetricLog(folder / "training_metrics.json", start, total)

    loader = DataLoader(
        batches,
        batch_size=None,
        sampler=range(start, total),
        num_workers=min(config.train.num_workers, os.cpu_count() or 1),
        pin_memory=trainer.device.type == "cuda",
    )
    began = time.perf_counter()
    for step, batch in enumerate(loader, start):
        waited = time.perf_counter() - began
        values = trainer.step(step, batch)
        if rank() == 0:
            log.add(step, {"iter_time": time.perf_counter() - began, "data_time": waited, **values})
            # The export comes first, so that a run whose last checkpoint exists has nothing left to do.
            if _due(step, config.evaluation.eval_period_iterations, total):
                logger.info("exported %s", export_teacher(folder, step, model.exported(), config))
            if _due(step, config.checkpointing.period, total):
                save_checkpoint(folder, step, model, trainer.optimizer, config)
        began = time.perf_counter()


def _due(step: int, period: int, total: int) -> bool:
    return step == total - 1 or (period > 0 and (step + 1) % period == 0)
