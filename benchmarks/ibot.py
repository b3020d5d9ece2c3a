"""The iBOT loss at 8,192 tokens and 65,536 prototypes, against that of the checkout in DINOV2_ROOT."""

from importlib import import_module

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.checkouts import checkout
from benchmarks.harness import Row, compare
from dino_trainer.heads import Scores
from dino_trainer.losses import Centering, ibot_loss

TOKENS, PROTOTYPES, DIM, CROPS, TEMPERATURE = 8192, 65536, 256, 128, 0.07


def ibot_rows(device: str) -> list[Row]:
    """From both heads' bottleneck features to the student's gradients, with centering, in float32."""
    torch.manual_seed(0)
    units = [F.normalize(torch.randn(count, DIM, device=device)) for count in (TOKENS, PROTOTYPES) * 2]
    student, teacher = Scores(*(unit.requires_grad_() for unit in units[:2])), Scores(*units[2:])
    masks = torch.ones(CROPS, TOKENS // CROPS, dtype=torch.bool, device=device)

    def ours() -> tuple[Tensor, ...]:
        center = Centering(PROTOTYPES).to(device)(teacher, TEMPERATURE)
        loss = ibot_loss(student, teacher, center, TEMPERATURE, masks)
        return loss, *torch.autograd.grad(loss, student)

    def theirs() -> tuple[Tensor, ...]:
        module = import_module("dinov2.loss").iBOTPatchLoss(PROTOTYPES).to(device)
        logits = teacher.logits()[None]
        labels = module.softmax_center_teacher(logits, TEMPERATURE)[0]
        module.update_center(logits)
        del logits
        loss = module.forward_masked(student.logits(), labels, masks)
        return loss, *torch.autograd.grad(loss, student)

    calls = {"ours": ours}
    if checkout("DINOV2_ROOT"):
        torch.testing.assert_close(ours(), theirs(), rtol=1e-5, atol=1e-6)
        calls["DINOv2's iBOTPatchLoss"] = theirs
    return [compare(f"iBOT loss with backward, {TOKENS} × {PROTOTYPES}", device, calls, 2, "DINOV2_ROOT")]
