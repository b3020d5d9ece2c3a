import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

from depth_mdm.attention import ChunkedAttention
from depth_mdm.batches import random_crop
from depth_mdm.fills import nearest_fill, smooth_fill
from depth_mdm.masking import hidden_tokens
from shapefirst.depth import as_depth
from tests.depth.conftest import small_model

GRID = 3, 4


def inputs(count=1):
    return (
        torch.rand(count, 3, 48, 64),
        1 + 3 * torch.rand(count, 48, 64),
        torch.ones(count, 48, 64, dtype=torch.bool),
    )


def lengths_of(model):
    seen = []
    model["backbone"].blocks[0].register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[1]))
    return seen


def test_tokens_are_hidden_by_validity_up_to_the_ratio():
    valid, random = np.ones((40, 40), bool), np.random.default_rng(0)
    valid[:4], valid[4:12:2] = False, False  # a row of empty patches, and two rows of mixed ones
    draws = np.stack([hidden_tokens(valid, 4, 0.7, 0.75, random) for _ in range(200)])
    assert draws[:, 0].all() and draws[:, 1:3].mean() == pytest.approx(0.75, abs=0.02)
    assert (draws.sum((1, 2)) == 70).all()
    assert not hidden_tokens(valid, 4, 0.1, 1.0, random)[3:].any()


@pytest.mark.parametrize("positions", ["rope", "learned"])
@pytest.mark.parametrize("anchored", [False, True])
def test_hidden_tokens_leave_the_sequence_and_a_batch_equals_its_frames(positions, anchored):
    model = small_model(f"student.positions={positions}", f"mdm.anchored={anchored}", "student.layerscale=1")
    (images, metres, valid), lengths = inputs(3), lengths_of(model)
    valid[0, 16:], valid[1], valid[2, :, 17:] = False, False, False
    together = model(images, metres, valid, GRID)
    alone = [model(*(part[[index]] for part in (images, metres, valid)), GRID) for index in range(3)]
    assert lengths == [13 + 6, 13 + 4, 13, 13 + 6]
    torch.testing.assert_close(together, tuple(map(torch.cat, zip(*alone, strict=True))))
    torch.testing.assert_close(
        model(images, metres.where(valid, torch.nan), valid, GRID), together, rtol=0, atol=0
    )


def test_a_depth_token_has_its_rgb_tokens_position():
    model, (images, metres, valid) = small_model(), inputs()
    valid[:] = False
    valid[:, 16:32, 32:48] = True  # the seventh token
    ropes = []
    model["backbone"].blocks[0].register_forward_pre_hook(lambda _, given: ropes.append(given[1]))
    model(images, metres, valid, GRID)
    assert torch.equal(ropes[0][0, 0, -1], ropes[0][0, 0, 6]) and ropes[0].shape[2] == 13


def test_a_surface_at_exactly_one_metre_is_valid():
    model, (images, metres, valid) = small_model("mdm.anchored=false"), inputs()
    lengths = lengths_of(model)
    at, near = (model(images, torch.full_like(metres, value), valid, GRID)[0] for value in (1.0, 1.00001))
    assert lengths == [25, 25] and as_depth(np.full((2, 2), 1000, np.uint16)).valid.all()
    torch.testing.assert_close(at, near, rtol=0, atol=1e-4)


def test_an_anchored_model_follows_the_depths_scale():
    model, (images, metres, valid) = small_model(), inputs()
    valid[:, 10:40, 5:50] = False
    torch.testing.assert_close(
        model(images, 3 * metres, valid, GRID)[0], 3 * model(images, metres, valid, GRID)[0]
    )


def test_folding_the_last_level_changes_no_value_and_no_gradient():
    model, given, results = small_model("mdm.anchored=false"), inputs(2), []
    assert model["decoder"].folds and not small_model("mdm.head_blocks=[0,0,0,0,1]")["decoder"].folds
    for model["decoder"].folds in (True, False):
        maps = torch.stack(model(*given, GRID))
        results.append((maps, *torch.autograd.grad(maps.square().mean(), list(model.parameters()))))
    torch.testing.assert_close(*results)


def test_chunked_attention_is_attention(monkeypatch):
    monkeypatch.setattr("depth_mdm.attention._SCORES", 50)
    tensors = torch.randn(2, 11, 3, 3, 8).permute(2, 0, 3, 1, 4)
    with ChunkedAttention(), torch.profiler.profile() as profile:
        ours = F.scaled_dot_product_attention(*tensors, attn_mask=None)
    assert not any("attention" in event.name for event in profile.events())
    torch.testing.assert_close(ours, F.scaled_dot_product_attention(*tensors))


def test_fills_on_paper():
    assert nearest_fill(as_depth(np.array([[1.0, 0, 0, 0, 0, 3]]))).tolist() == [[1, 1, 1, 3, 3, 3]]
    plane, valid = torch.linspace(0, 1, 53).expand(1, 1, 37, 53), torch.ones(1, 1, 37, 53, dtype=torch.bool)
    valid[..., 5:30, 11:40] = False
    filled = smooth_fill(plane.where(valid, 9), valid)
    assert torch.equal(filled[valid], plane[valid]) and (filled - plane).abs().max() < 0.05
    assert not smooth_fill(plane, valid & False).any()


@pytest.mark.parametrize("seed", range(6))
def test_crops_keep_colour_and_depth_together_and_invent_no_depth(seed):
    random = np.random.default_rng(seed)
    near = ndimage.gaussian_filter(random.normal(size=(90, 70)), 6) > 0
    image, (depth,) = random_crop(
        Image.fromarray(np.uint8(near) * 255), [as_depth(4.0 - 3 * near)], (48, 64), [0.3, 1], random
    )
    assert set(np.unique(depth.metres)) <= {1, 4}
    assert ((np.asarray(image) > 127) == (depth.metres == 1)).mean() > 0.97
