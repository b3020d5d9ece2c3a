import math

import numpy as np
import pytest
import timm
import torch
from scipy import ndimage
from torch.nn import functional as F
from torchvision.transforms.functional import normalize

from dino_trainer.backbone import Backbone
from dino_trainer.config import load_config
from dino_trainer.data.masking import batch_masks, block_mask
from dino_trainer.gram import gram_loss
from dino_trainer.heads import Scores
from dino_trainer.losses import Centering, SinkhornKnopp, dino_losses, ibot_loss, koleo_loss, teacher_labels
from tests.helpers import spawn


def test_dino_loss_is_the_mean_over_pairs_of_different_crops():
    logits, teacher = torch.randn(5, 3, 7), torch.randn(2, 3, 7).softmax(-1)
    terms = [F.cross_entropy(logits[s] / 0.1, teacher[t]) for s in range(5) for t in range(2) if s != t]
    torch.testing.assert_close(dino_losses(logits, teacher), (sum(terms[:2]) / 8, sum(terms[2:]) / 8))


def plain(logits):
    return Scores(logits, torch.eye(logits.shape[1]))


def labels(balance, logits, temperature):
    return teacher_labels(plain(logits), balance(plain(logits), temperature), temperature)


def test_ibot_loss_weighs_crops_alike():
    masks = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0]]).bool()
    logits, teacher, center = torch.randn(4, 7), torch.randn(4, 7), torch.randn(7)
    each = F.cross_entropy(logits / 0.1, (2 * (teacher - center)).softmax(1), reduction="none")
    torch.testing.assert_close(
        ibot_loss(plain(logits), plain(teacher), center, 0.5, masks), (each[:3].mean() + each[3]) / 3
    )


def test_chunks_change_neither_sinkhorn_nor_the_ibot_loss_and_its_gradients(monkeypatch):
    student = Scores(torch.randn(11, 5, requires_grad=True), torch.randn(9, 5, requires_grad=True))
    teacher, results = Scores(torch.randn(11, 3), torch.randn(9, 3)), []
    for rows in (11, 4):
        for module in ("shared_ops.prototypes", "dino_trainer.losses"):
            monkeypatch.setattr(f"{module}.rows_at_once", lambda _, rows=rows: rows)
        loss = ibot_loss(student, teacher, SinkhornKnopp()(teacher, 0.5), 0.5, torch.ones(1, 11).bool())
        results.append((loss, *torch.autograd.grad(loss, student)))
    torch.testing.assert_close(*results)


def test_gram_loss_compares_cosines_and_not_features():
    patches = torch.tensor([[[1.0, 0], [0, 1], [2, 0], [0, 3]]])
    assert gram_loss(patches, torch.ones(1, 16, 5)).item() == pytest.approx(8 / 16)
    turned = patches @ torch.linalg.qr(torch.randn(3, 2)).Q.T
    assert gram_loss(patches, 7 * turned).item() == pytest.approx(0, abs=1e-10)


def test_koleo_of_a_square_of_twins_and_of_one():
    assert koleo_loss(torch.tensor([[2.0, 0], [0, 1], [-3, 0], [0, -1]])).item() == pytest.approx(
        -math.log(2) / 2
    )
    assert koleo_loss(torch.ones(2, 8).half()).isfinite()
    assert koleo_loss(torch.ones(1, 8)) == 0


def test_centering_uses_the_center_from_before_the_batch():
    centering, logits = Centering(3), torch.randn(4, 3)
    torch.testing.assert_close(labels(centering, logits, 0.5), (2 * logits).softmax(1))
    labels(centering, logits[:0], 0.5)
    torch.testing.assert_close(
        labels(centering, logits, 0.5), (2 * (logits - 0.1 * logits.mean(0))).softmax(1)
    )


def test_sinkhorn_evens_out_a_favoured_prototype():
    logits = 0.03 * torch.randn(256, 8) + torch.eye(8)[0]
    plan = labels(SinkhornKnopp(), logits, 0.04)
    torch.testing.assert_close(plan.sum(1), torch.ones(256))
    torch.testing.assert_close(plan.mean(0), torch.full((8,), 1 / 8), atol=2e-3, rtol=0)


def labels_on_one_rank(rank, logits, plan):
    for split in (2, 0):  # the second time, the first rank has no tokens
        mine = slice(split) if rank == 0 else slice(split, None)
        torch.testing.assert_close(labels(SinkhornKnopp(), logits[mine], 0.5), plan[mine])
        labels(centering := Centering(4), logits[mine], 0.5)
        torch.testing.assert_close(centering.value, 0.1 * logits.mean(0))


def test_teacher_labels_do_not_depend_on_how_ranks_share_a_batch(tmp_path):
    logits = torch.randn(7, 4)
    spawn(labels_on_one_rank, tmp_path, logits, labels(SinkhornKnopp(), logits, 0.5))


def test_masks_are_blocks_of_the_right_size():
    random = np.random.default_rng(0)
    assert [block_mask(7, count, random).sum() for count in range(50)] == list(range(50))
    masks = batch_masks(64, 16, 0.5, (0.1, 0.5), random)
    shares = np.sort(masks.mean(1))
    assert not shares[:32].any()
    assert shares[32:] == pytest.approx(np.linspace(0.1, 0.5, 32), abs=0.02)
    assert max(ndimage.label(mask.reshape(16, 16))[1] for mask in masks) < 10


def test_backbone_is_timms_lingbot_vit_with_a_mask_token():
    config, _ = load_config(
        None,
        [
            "student.arch=vit_small",
            "student.depth=2",
            "student.num_register_tokens=4",
            "student.layerscale=1",
        ],
    )
    ours, theirs = (
        Backbone(config.student).eval(),
        timm.create_model("vit_small_patch16_lingbot", depth=2).eval(),
    )
    assert theirs.load_state_dict(ours.state_dict(), strict=False) == ([], ["mask_token"])
    images = torch.rand(1, 3, 32, 48)
    tokens = theirs.forward_features(normalize(images, ours.mean.flatten(), ours.std.flatten()))
    torch.testing.assert_close(ours(images), (tokens[:, 0], tokens[:, 5:]))
    masks, changed = (torch.arange(6) == 1)[None], images.clone()
    changed[..., :16, 16:32] = 0
    torch.testing.assert_close(ours(changed, masks), ours(images, masks))
