"""What the training loop needs from a model."""

from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.utils.data import Dataset

from dino_trainer.schedules import Schedule

Tensors = dict[str, Tensor]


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
