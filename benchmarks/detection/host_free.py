"""A v-CLR training step with no host installed, against the same model without our ops."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import shared_ops
from benchmarks.criterion import masks_first, random_targets
from benchmarks.harness import Row, compare
from shapefirst.ema import ema_update, frozen_copy
from vclr.losses import Criterion
from vclr.model.backbones import Neck, TimmBackbone
from vclr.model.detector import Detector
from vclr.model.transformer import Transformer


def host_free_rows(
    device: str, size: tuple[int, int] = (800, 1333), backbone: str = "resnet50", **transformer: int
) -> Iterator[Row]:
    """Batch 2 with 20 targets an image, in bf16. The peer has eager attention, every mask and SciPy."""
    torch.manual_seed(0)
    features = TimmBackbone(name=backbone)
    neck, layers = Neck(channels=features.channels), Transformer(**transformer)  # type: ignore[arg-type]
    student = Detector(backbone=features, neck=neck, transformer=layers).to(device)
    teacher, trained = frozen_copy(student), [one for one in student.parameters() if one.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=0, fused=True)  # so that both keep the same weights
    images, targets = torch.randn(2, 3, *size, device=device), random_targets(2, 20, size, device)

    def step(criterion: Callable[..., dict[str, Tensor]]) -> Tensor:
        with torch.autocast(device, torch.bfloat16):
            with torch.no_grad():
                facing = teacher(images, [size] * 2)[0].predictions[-1:]
            output, _ = student(images, [size] * 2)
            predict_masks = partial(student.mask_head.logits, student.mask_head(output.levels))
            losses = criterion(output.predictions, targets, predict_masks, facing)
        total = torch.stack([value for name, value in losses.items() if "loss" in name]).sum()
        optimizer.zero_grad()
        total.backward()
        torch.nn.utils.clip_grad_norm_(trained, 0.1)
        optimizer.step()
        ema_update(teacher, student, 0.999)
        return total.detach()

    def eager() -> Tensor:
        with shared_ops.use_backend("reference"), sdpa_kernel(SDPBackend.MATH):
            return step(masks_first)

    calls: dict[str, Callable[[], Tensor]] = {
        "ours": partial(step, Criterion()),
        "eager attention, every mask, SciPy": eager,
    }
    torch.testing.assert_close(*(call() for call in calls.values()), rtol=3e-2, atol=0)
    yield compare(f"v-CLR step without a host, {size[0]}×{size[1]}, bf16", device, calls)
