"""The values that change from step to step."""

import math
from dataclasses import dataclass

from omegaconf import DictConfig


@dataclass(frozen=True)
class Schedule:
    """One step's values, under their names in the log."""

    iteration: int
    lr: float
    wd: float
    mom: float
    last_layer_lr: float
    teacher_temp: float


def total_steps(config: DictConfig) -> int:
    """The length of the run."""
    return config.optim.epochs * config.train.OFFICIAL_EPOCH_LENGTH


def _ramp(start: float, end: float, step: int, steps: int) -> float:
    """A line that reaches `end` on the last of `steps`."""
    return start + (end - start) * step / max(steps - 1, 1) if step < steps else end


def _cosine(start: float, end: float, step: int, steps: int) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * step / steps)) / 2


def schedule_at(config: DictConfig, step: int) -> Schedule:
    """The values at `step`, counted from 0."""
    optim, teacher, epoch = config.optim, config.teacher, config.train.OFFICIAL_EPOCH_LENGTH
    total, warmup = total_steps(config), round(optim.warmup_epochs * epoch)
    lr = (
        _ramp(0, optim.lr, step, warmup)
        if step < warmup
        else _cosine(optim.lr, optim.min_lr, step - warmup, total - warmup)
    )
    return Schedule(
        iteration=step,
        lr=lr,
        wd=_cosine(optim.weight_decay, optim.weight_decay_end, step, total),
        mom=_cosine(teacher.momentum_teacher, teacher.final_momentum_teacher, step, total),
        last_layer_lr=0.0 if step < optim.freeze_last_layer_epochs * epoch else lr,
        teacher_temp=_ramp(
            teacher.warmup_teacher_temp,
            teacher.teacher_temp,
            step,
            round(teacher.warmup_teacher_temp_epochs * epoch),
        ),
    )
