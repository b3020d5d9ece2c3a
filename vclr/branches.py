"""What both hosts' models do with their student and their teacher."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from vclr.losses import Criterion
from vclr.mask_head import MaskHead
from vclr.structures import BranchOutput, Predictions, Targets


def check_roles(predict_with: str, sim_layers: int, decoder_layers: int) -> None:
    """Refuse a branch that does not exist, and L_sim on more layers than there are."""
    if predict_with not in ("teacher", "student"):
        raise ValueError(f"predict_with must be 'teacher' or 'student', not {predict_with!r}")
    if not 0 <= sim_layers <= decoder_layers:
        raise ValueError(
            f"sim_layers must be from 0 to the {decoder_layers} decoder layers, not {sim_layers}"
        )


def objective(
    criterion: Criterion,
    mask_head: MaskHead,
    student: BranchOutput,
    teacher: Predictions | None,
    targets: Targets,
    names: Sequence[str],
) -> dict[str, Tensor]:
    """The criterion's scalars. A prediction that is not finite is an error that gives its image's name."""
    if teacher is not None:
        teacher.check_finite("teacher", names)
    student.predictions.check_finite("student", names)
    predict_masks = partial(mask_head.logits, mask_head(student.levels))
    return criterion(student.predictions, targets, predict_masks, teacher, student.denoising)
