"""Boundary target generation, from field values to labels, on a GPU."""

from collections.abc import Callable

import torch

import shared_ops
from benchmarks import inputs
from benchmarks.harness import Row, row, time_in_turn
from dinov2_boundary.forcing import BoundaryForcing, BoundaryTargets
from dinov2_boundary.settings import BoundarySettings


def target_call(crops: int = 128, size: int = 256) -> Callable[[], BoundaryTargets]:
    """Target generation for drawn crops and an untrained field."""
    torch.manual_seed(0)
    images = inputs.drawings(crops, size, size)[:, None].repeat(1, 3, 1, 1).cuda()
    field = torch.rand(crops, size // 2, size // 2, 4).cuda()
    forcing = BoundaryForcing(BoundarySettings(), 16).cuda()
    return lambda: forcing.targets_from_field(field, images)


def target_rows() -> list[Row]:
    """Time 128 crops of 256 pixels, after checking the result against the references and a CUDA graph's."""
    ours = target_call()

    def reference() -> BoundaryTargets:
        with shared_ops.use_backend("reference"):
            return ours()

    forced = ours().forced
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = ours()
    graph.replay()
    if not forced.any() or not torch.equal(captured.forced, forced):
        raise AssertionError("a CUDA graph gives other boundary tokens, or there are none")
    if (share := (reference().forced != forced).float().mean()) > 1e-3:
        raise AssertionError(f"the references differ in {share:.2%} of the tokens")
    samples = time_in_turn({"ours": ours, "our references, eager": reference}, "cuda")
    return [row("boundary targets for 128 crops of 256 px", "cuda", "ms", samples)]
