"""Tensor ops of the methods. CUDA tensors run Triton kernels, and all others a PyTorch reference."""

from shared_ops.acontrario import acontrario_scores
from shared_ops.assignment import linear_assignment
from shared_ops.backend import backend_for, use_backend
from shared_ops.bins import read_field, soft_bin_cross_entropy
from shared_ops.chords import decode_chords, snap_chords
from shared_ops.deform_attn import deformable_attention
from shared_ops.gradients import level_lines
from shared_ops.match_cost import matching_cost
from shared_ops.point_loss import point_mask_loss
from shared_ops.prototypes import prototype_cross_entropy
from shared_ops.render import render_field
from shared_ops.votes import vote_pairs

__all__ = [
    "acontrario_scores",
    "backend_for",
    "decode_chords",
    "deformable_attention",
    "level_lines",
    "linear_assignment",
    "matching_cost",
    "point_mask_loss",
    "prototype_cross_entropy",
    "read_field",
    "render_field",
    "snap_chords",
    "soft_bin_cross_entropy",
    "use_backend",
    "vote_pairs",
]
