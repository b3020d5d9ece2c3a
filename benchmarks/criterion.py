"""Matcher plus criterion, with backward, against computing every query's mask first.

The baseline is the same criterion on the same ops. It differs in that one respect alone.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_convert

from benchmarks import inputs
from benchmarks.harness import Row, compare
from vclr.losses import Criterion, MaskPredictor
from vclr.mask_head import LeanMaskHead, WideMaskHead
from vclr.structures import Predictions, Targets


def masks_first(
    student: Predictions, targets: Targets, predict_masks: MaskPredictor, teacher: Predictions
) -> dict[str, Tensor]:
    """The criterion's losses, with the matched masks picked out of all queries' masks."""
    every = predict_masks(student.queries)
    triplets = Criterion().matcher(student, targets, teacher)
    index = triplets.student.permute(1, 2, 0)[..., None, None].expand(-1, -1, -1, *every.shape[3:])
    matched: Any = lambda *_: triplets  # noqa: E731
    return replace(Criterion(), matcher=matched)(student, targets, lambda _: every.gather(1, index), teacher)


def random_targets(batch: int, count: int, size: tuple[int, int], device: str) -> Targets:
    """`count` boxes and masks for each image of `size` (H, W), half of them proposals."""
    boxes = box_convert(inputs.boxes(batch, count), "cxcywh", "xyxy") * torch.tensor(size[::-1] * 2)
    flags = torch.arange(count, device=device) >= count // 2
    masks = [inputs.blobs(count, *size) for _ in range(batch)]
    return Targets.pack(list(boxes.to(device)), masks, [flags] * batch, size)


class Workload:
    """Seven sets of predictions and a teacher's, with mask features at stride 8, all random."""

    def __init__(
        self,
        head: str,
        device: str,
        *,
        queries: int = 1500,
        size: tuple[int, int] = (800, 1333),
        targets: int = 20,
    ) -> None:
        torch.manual_seed(0)
        batch, layers = 2, 7
        self.device = device
        self.head = {"wide": WideMaskHead, "lean": LeanMaskHead}[head](sets=layers).to(device)
        grid = (-(-size[0] // 8), -(-size[1] // 8), *self.head.norm.normalized_shape)
        shape = (layers + 1, batch, queries)
        everything = Predictions(torch.randn(shape), inputs.boxes(*shape), torch.randn(*shape, 256))
        self.teacher = Predictions(*(tensor.to(device) for tensor in vars(everything[layers:]).values()))
        self.student = Predictions(
            *(tensor.to(device).requires_grad_() for tensor in vars(everything[:layers]).values())
        )
        self.features = torch.randn(batch, *grid).to(device).requires_grad_()
        self.targets = random_targets(batch, targets, size, device)
        self.leaves = [*vars(self.student).values(), self.features, *self.head.prototypes.parameters()]

    def matched_only(self) -> dict[str, Tensor]:
        """Our criterion."""
        return Criterion()(self.student, self.targets, partial(self.head.logits, self.features), self.teacher)

    def masks_first(self) -> dict[str, Tensor]:
        """The baseline."""
        return masks_first(self.student, self.targets, partial(self.head.logits, self.features), self.teacher)

    def step(self, losses: Callable[[], dict[str, Tensor]], half: bool = False) -> list[Tensor]:
        """The total of `losses`, under bf16 autocast if `half`, and its gradients."""
        with torch.autocast(self.device, torch.bfloat16, enabled=half):
            total = torch.stack([value for name, value in losses().items() if "loss" in name]).sum()
        return [total.detach(), *torch.autograd.grad(total, self.leaves)]


def criterion_rows(head: str, device: str, half: bool = False) -> list[Row]:
    """At 1500 queries, batch 2, 800×1333 and 20 targets an image."""
    work = Workload(head, device)
    calls = {
        "ours": partial(work.step, work.matched_only, half),
        "every mask first": partial(work.step, work.masks_first, half),
    }
    totals = []
    for call in calls.values():
        torch.manual_seed(0)
        totals.append(call()[0])
    torch.testing.assert_close(*totals, rtol=1e-3, atol=0)
    name = f"matcher + criterion with backward, {head} head, {'bf16' if half else 'fp32'}"
    return [compare(name, device, calls, rounds=2)]
