"""What each op is timed against, as functions with the op's own arguments."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import box_convert

import shared_ops
from benchmarks import eager
from benchmarks.cases import Case

Peer = Callable[..., Any]
# Packages whose version we do not pin. One that fails or disagrees is named in the row, and not timed.
OPTIONAL = ("torch-linear-assignment", "deformops")
# References without data-dependent control flow, which `torch.compile` takes in a few seconds.
_COMPILED = ("matching_cost", "deformable_attention", "level_lines", "read_field", "soft_bin_cross_entropy")


def mmdet_cost(logits: Tensor, boxes: Tensor, targets: Tensor, counts: Tensor) -> Tensor:
    """MMDetection's three match costs, for each layer and image, as its assigner calls them."""
    from mmdet.models.task_modules import BBoxL1Cost, FocalLossCost, IoUCost
    from mmengine.structures import InstanceData

    terms = FocalLossCost(weight=2.0), BBoxL1Cost("xywh", weight=5.0), IoUCost(weight=2.0)
    boxes, targets = (
        box_convert(boxes, "cxcywh", "xyxy") * 1000,
        box_convert(targets, "cxcywh", "xyxy") * 1000,
    )
    cost = boxes.new_zeros(*logits.shape[:2], targets.shape[1], logits.shape[2])
    for image, count in enumerate(counts.tolist()):
        truth = InstanceData(bboxes=targets[image, :count], labels=counts.new_zeros(count))
        for layer in range(len(logits) if count else 0):
            # In float64, as 1 − p loses its digits in float32 when p is near 1.
            found = InstanceData(scores=logits[layer, image, :, None].double(), bboxes=boxes[layer, image])
            for term in terms:
                cost[layer, image, :count] += term(found, truth, {"img_shape": (1000, 1000)}).T
    return cost


def scipy_assignment(cost: Tensor, counts: Tensor) -> Tensor:
    """One transfer and one call of SciPy for each problem, as the hosts' matchers do."""
    assigned = torch.full(cost.shape[:2], -1, device=cost.device)
    for problem, count in enumerate(counts.tolist()):
        rows, columns = linear_sum_assignment(cost[problem, :count].cpu())
        assigned[problem, torch.from_numpy(rows).to(cost.device)] = torch.from_numpy(columns).to(cost.device)
    return assigned


def packaged_assignment(cost: Tensor, counts: Tensor) -> Tensor:
    """torch-linear-assignment. Padded rows cost the same in every column, so they displace nothing."""
    from torch_linear_assignment import batch_linear_assignment

    return torch.where(
        torch.arange(cost.shape[1], device=cost.device) < counts[:, None], batch_linear_assignment(cost), -1
    )


def layerwise_mask_loss(logits: Tensor, targets: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    """PointRend's recipe: for each layer, cast the targets to floats and sample both."""
    entropies, dices = [], []
    for maps, where in zip(logits.unbind(1), points.unbind(1), strict=True):
        sampled, truth = (
            F.grid_sample(some[:, None].float(), 2 * where[:, None] - 1, align_corners=False).flatten(1)
            for some in (maps, targets)
        )
        entropies.append(F.binary_cross_entropy_with_logits(sampled, truth, reduction="none").mean(1))
        predicted = sampled.sigmoid()
        dices.append(1 - (2 * (predicted * truth).sum(1) + 1) / (predicted.sum(1) + truth.sum(1) + 1))
    return torch.stack(entropies, 1), torch.stack(dices, 1)


def mmcv_attention(*tensors: Tensor) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(*tensors)


def deformops_attention(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    from deformops.integrations._ops import run_msda

    return run_msda(value, shapes, None, locations, weights, chunk_step=128, backend=None)


def _as_reference(function: Peer) -> Peer:
    def call(*tensors: Tensor, **options: Any) -> Any:
        with shared_ops.use_backend("reference"):
            return function(*tensors, **options)

    return call


def peers_of(case: Case) -> dict[str, Peer]:
    """By name, the peers that can run `case` here. On a GPU they include our own reference."""
    name, on_gpu = case.op.__name__, case.tensors[0].is_cuda
    candidates: list[tuple[str, str, Peer, bool]] = [
        ("matching_cost", "MMDetection's match costs", mmdet_cost, find_spec("mmdet") is not None),
        ("linear_assignment", "SciPy, problem by problem", scipy_assignment, True),
        (
            "linear_assignment",
            "torch-linear-assignment",
            packaged_assignment,
            on_gpu and find_spec("torch_linear_assignment") is not None,
        ),
        ("point_mask_loss", "plain eager", layerwise_mask_loss, True),
        (
            "deformable_attention",
            "mmcv's PyTorch version",
            mmcv_attention,
            not on_gpu and find_spec("mmcv") is not None,
        ),
        (
            "deformable_attention",
            "deformops",
            deformops_attention,
            on_gpu and find_spec("deformops") is not None,
        ),
    ]
    peers = {label: peer for op, label, peer, usable in candidates if op == name and usable}
    if hasattr(eager, name) and not (on_gpu and name == "acontrario_scores"):  # that one is a loop on the CPU
        peers["plain eager"] = getattr(eager, name)
    if on_gpu:
        peers["our reference, eager"] = _as_reference(case.op)
        if name in _COMPILED:
            peers["our reference, torch.compile"] = _as_reference(torch.compile(case.op, dynamic=False))
    return peers
