"""What the training loop needs from a model."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn
from torch.utils.data import Dataset

from dino_trainer.schedules import Schedule

Tensors = dict[str, Tensor]


class Batches(Dataset[dict[str, Any]]):
    """Tensors by step number. A batch for which some of the `files` were skipped lists why under "faults"."""

    files: int


class MetaArch(nn.Module, ABC):
    """The optimiser trains `student`, clipping each entry on its own."""

    student: nn.ModuleDict

    @abstractmethod
    def batches(self) -> Dataset[Tensors]:
        """This rank's batch for each step number."""

    @abstractmethod
    def forward(self, batch: Tensors, schedule: Schedule) -> tuple[Tensors, Tensors]:
        """The weighted losses, which add up to the objective, and further scalars for the log."""

    @abstractmethod
    def after_step(self, schedule: Schedule) -> None:
        """Called after each optimiser step."""

    @abstractmethod
    def exported(self) -> Tensors:
        """The tensors of a teacher export."""

    def start(self, *, restored: bool) -> None:
        """Load what a new run starts from, before sharding. If `restored`, a checkpoint has been loaded."""

    def described(self) -> dict[str, Any]:
        """Sections to add to the config of a teacher export, or to replace there."""
        return {}

    def networks(self) -> list[nn.Module]:
        """The modules that FSDP shards, each on its own. Every rank must call each of them in every step."""
        return list(self.student.values())

    def saved(self, *, next_stage: bool = False) -> Tensors:
        """The tensors of a checkpoint, or those of them that the `next_stage` takes over."""
        return self.state_dict()
