"""Boundary target generation, from field values to labels, on a GPU."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import torch

import shared_ops
from benchmarks import inputs
from benchmarks.harness import Call, Row, compare, row, time_in_turn
from dinov2_boundary.forcing import BoundaryForcing, BoundaryTargets
from dinov2_boundary.settings import BoundarySettings


def target_call(corners: str = "vit", crops: int = 128, size: int = 256) -> Callable[[], BoundaryTargets]:
    """Target generation for drawn crops and an untrained field."""
    torch.manual_seed(0)
    images = inputs.drawings(crops, size, size)[:, None].repeat(1, 3, 1, 1).cuda()
    field = torch.rand(crops, size // 2, size // 2, 4).cuda()
    forcing = BoundaryForcing(BoundarySettings(corners=corners), 16).cuda()
    return lambda: forcing.targets_from_field(field, images)


def target_rows(corners: str) -> list[Row]:
    """Time 128 crops of 256 pixels, after checking the result against the references and a CUDA graph's."""
    ours = target_call(corners)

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
    calls: dict[str, Call] = {"ours": graph.replay}
    if find_spec("cv2"):  # it finds segments too, but others, so there is nothing to agree on
        cv2 = import_module("cv2")
        cv2.setNumThreads(1)
        detector, crops = (
            cv2.createLineSegmentDetector(),
            (255 * inputs.drawings(128, 256, 256)).byte().numpy(),
        )
        calls["OpenCV's LSD on one core"] = lambda: [detector.detect(crop) for crop in crops]
    name = f"boundary targets for 128 crops of 256 px, {corners} corners"
    return [
        compare(name, "cuda", calls | {"ours": ours}, 3),
        row(f"{name}, as a CUDA graph", "cuda", "ms", time_in_turn(calls, "cuda", 3)),
    ]
