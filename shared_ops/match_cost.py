"""The DETR matching cost."""

import torch
from torch import Tensor

from shared_ops.backend import backend_for
from shared_ops.boxes import box_overlap, focal_terms
from shared_ops.tensors import check_floating, check_integer, check_shapes, filled, precise


def matching_cost(
    logits: Tensor,
    boxes: Tensor,
    targets: Tensor,
    counts: Tensor,
    *,
    score_weight: float = 2.0,
    l1_weight: float = 5.0,
    giou_weight: float = 2.0,
    alpha: float = 0.25,
    gamma: float = 2.0,
) -> Tensor:
    """The class-agnostic focal + L1 − GIoU cost of each target and query, for all layers and images.

    Args:
        logits: (L, B, Q) object logits of L layers, B images and Q queries.
        boxes: (L, B, Q, 4) as (cx, cy, w, h), in fractions of the image.
        targets: (B, T, 4) in the same coordinates, padded to T.
        counts: (B,) how many targets each image has.

    Returns:
        (L, B, T, Q) in float32, zero in the padded rows. It carries no gradient.
    """
    check_shapes(
        logits=(logits, "L B Q"), boxes=(boxes, "L B Q 4"), targets=(targets, "B T 4"), counts=(counts, "B")
    )
    check_floating(logits=logits, boxes=boxes, targets=targets)
    check_integer(counts=counts)
    tensors = logits.detach(), boxes.detach(), targets.detach(), counts
    if backend_for(logits) == "triton":
        from shared_ops.kernels.match_cost import op

        return op(*tensors, score_weight, l1_weight, giou_weight, alpha, gamma)
    return reference(*tensors, score_weight, l1_weight, giou_weight, alpha, gamma)


def reference(
    logits: Tensor,
    boxes: Tensor,
    targets: Tensor,
    counts: Tensor,
    score_weight: float,
    l1_weight: float,
    giou_weight: float,
    alpha: float,
    gamma: float,
) -> Tensor:
    as_object, as_background = focal_terms(precise(logits), alpha, gamma)
    # One plane for each coordinate, so that every pairwise step runs along contiguous queries.
    queries = precise(boxes).movedim(-1, 0).contiguous().movedim(0, -1)[:, :, None]
    rows = precise(targets)[None, :, :, None]
    cost = box_overlap(queries, rows)[1].mul_(-giou_weight)
    cost.add_((as_object - as_background)[:, :, None], alpha=score_weight)
    for axis in range(4):
        cost.add_((queries[..., axis] - rows[..., axis]).abs_(), alpha=l1_weight)
    return torch.where(filled(counts, targets.shape[1])[..., None], cost, 0)
