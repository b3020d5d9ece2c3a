import copy
from dataclasses import replace

import pytest
import torch
from mmcv.ops import MultiScaleDeformableAttention
from mmdet.registry import DATASETS, MODELS
from mmengine import Config
from mmengine.dataset import pseudo_collate
from torch.nn.parallel import DistributedDataParallel

import shared_ops
from mmdet_vclr.attention import use_shared_attention
from tests.helpers import BACKENDS, KERNEL_DEVICE, lacking_gradients, ops_called, snippet, spawn
from tests.mmdet.conftest import CONFIGS
from tests.vclr.plain import convolve_plainly, use_small_chunks

DETECTORS = ["DINO", "two-stage", "one-stage"]


def build(config, detector="DINO"):
    if detector != "DINO":
        config.model.pop("dn_cfg")
        two = detector == "two-stage"
        config.model.update(detector="DeformableDETR", as_two_stage=two, with_box_refine=two)
        config.model.bbox_head.type = "DeformableDETRHead"
    model = MODELS.build(copy.deepcopy(config.model))
    model.init_weights()
    model.update_teacher(0)
    return model.train()


def batch(config, size=2, empty=False):
    dataset = DATASETS.build(config.train_dataloader.dataset)
    data = pseudo_collate([dataset[index] for index in range(size)])
    for sample in data["data_samples"] if empty else []:
        sample.gt_instances = sample.gt_instances[sample.gt_instances.labels < 0]
    return data


def losses_of(model, data, wrapper=None):
    torch.manual_seed(0)
    return (wrapper or model)(**model.data_preprocessor(copy.deepcopy(data), True), mode="loss")


@pytest.mark.parametrize("coordinates", [2, 4])
@pytest.mark.parametrize("batch_first", [True, False])
def test_attention_equals_the_hosts(coordinates, batch_first):
    host = MultiScaleDeformableAttention(32, 4, 2, 3, dropout=0.0, batch_first=batch_first)
    for parameter in host.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    ours = copy.deepcopy(host)
    use_shared_attention(ours)
    query, position, value = (torch.randn(2, n, 32).transpose(0, int(not batch_first)) for n in (5, 5, 41))
    arguments = dict(value=value, query_pos=position, key_padding_mask=torch.rand(2, 41) < 0.2)
    arguments.update(
        reference_points=torch.rand(2, 5, 2, coordinates), spatial_shapes=torch.tensor([[5, 7], [2, 3]])
    )
    outputs = [module(query, **arguments) for module in (ours, host)]
    torch.testing.assert_close(*outputs)
    gradients = [
        torch.autograd.grad(out.square().sum(), list(m.parameters()))
        for out, m in zip(outputs, (ours, host), strict=True)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_score_and_box_losses_equal_the_hosts_own_dino_losses(config):
    costs = [
        dict(type="FocalLossCost", weight=2.0),
        dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
        dict(type="IoUCost", weight=2.0),
    ]
    config.model.train_cfg = dict(assigner=dict(type="HungarianAssigner", match_costs=costs))
    model = build(config)
    model.criterion = replace(model.criterion, mask_weight=0, dice_weight=0)
    data = batch(config, 4)
    data["data_samples"][1].gt_instances = data["data_samples"][1].gt_instances[:1]
    data = model.data_preprocessor(data, True)
    torch.manual_seed(1)
    ours = model.loss(data["inputs"], data["data_samples"])
    torch.manual_seed(1)
    host = model.student.detector.loss(data["inputs"]["view"], data["data_samples"])
    for prefix, denoised in (("loss", False), ("loss_dn", True)):
        expected = sum(value for name, value in host.items() if ("dn_" in name) == denoised)
        assert sum(ours[f"{prefix}_{part}"] for part in ("gt", "obj", "bg")).item() == pytest.approx(
            expected.item(), rel=1e-4
        )


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize("empty", [False, True])
def test_every_parameter_of_the_student_alone_learns(config, detector, empty):
    model = build(config, detector)
    losses = losses_of(model, batch(config, empty=empty))
    model.parse_losses(losses)[0].backward()
    assert lacking_gradients(model) == []
    assert all(parameter.grad is None for parameter in model.teacher.parameters())
    assert (losses["loss_obj"] == 0) == (losses["loss_gt"] == 0) == empty


@pytest.mark.parametrize("detector", DETECTORS[:2])
def test_encoder_set_pairs_each_box_with_its_own_token(config, detector):
    model = build(config, detector)
    data = model.data_preprocessor(batch(config), True)
    first = model.student(data["inputs"]["view"], data["data_samples"]).predictions[:1]
    torch.testing.assert_close(
        model.student.detector.bbox_head.cls_branches[-1](first.queries)[..., 0], first.logits
    )


def test_more_queries_than_tokens_and_bf16(config):
    config.model.num_queries = 400
    model = build(config)
    with torch.autocast("cpu", torch.bfloat16):
        losses = losses_of(model, batch(config))
    assert all(value.dtype == torch.float32 and value.isfinite() for value in losses.values())
    for sample in model.eval().test_step(batch(config)):
        assert sample.pred_instances.masks.shape[1:] == (64, 64)


def test_training_without_the_teacher_hook_is_refused(config):
    with pytest.raises(RuntimeError, match="VCLRTeacherHook"):
        losses_of(MODELS.build(config.model), batch(config))


def one_rank(rank, config):
    model = build(config)
    wrapper, data = DistributedDataParallel(model, broadcast_buffers=False), batch(config, empty=rank == 1)
    for _ in range(2):
        model.parse_losses(losses_of(model, data, wrapper))[0].backward()
    assert lacking_gradients(model) == []


def test_two_ranks_of_which_one_has_no_targets(config, tmp_path):
    spawn(one_rank, tmp_path, config)


@pytest.mark.skipif("triton" not in BACKENDS, reason="Triton is not installed")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_through_the_kernels_gives_the_references_loss(config):
    config.model.criterion.matcher.pair_iou = 0
    attention = dict(num_heads=1, num_points=1)  # the interpreter's time grows with both
    config.model.encoder.layer_cfg.self_attn_cfg.update(attention)
    config.model.decoder.layer_cfg.cross_attn_cfg.update(attention)
    model, data, results = build(config).to(KERNEL_DEVICE), batch(config), []
    for parameter in model.student.parameters():  # off the first values, which sample at pixel centres
        parameter.data += 0.01 * torch.randn_like(parameter)
    for name in BACKENDS:
        with shared_ops.use_backend(name), torch.profiler.profile() as profile:
            losses = losses_of(model, data)
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            results.append((losses, torch.autograd.grad(model.parse_losses(losses)[0], trained)))
    assert len(ops_called(profile)) == 6  # four ops, two of them with a backward pass
    torch.testing.assert_close(results[1][0], results[0][0], rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(results[1][1], results[0][1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.py")), ids=lambda path: path.stem)
def test_every_recipe_builds_and_takes_a_step(config, path):
    recipe = Config.fromfile(path)
    recipe.model.backbone.init_cfg = None
    recipe.model.num_queries, recipe.model.criterion.points = 20, dict(count=64)
    assert all(value.isfinite() for value in losses_of(build(recipe), batch(config)).values())


def test_the_hosts_own_dino_config_becomes_vclr_as_the_docs_show(config, tmp_path):
    (tmp_path / "mine.py").write_text(snippet("vclr-mmdet.md", "## Your own config"))
    mine = Config.fromfile(tmp_path / "mine.py")
    mine.model.backbone.init_cfg, mine.model.criterion.points = None, dict(count=64)
    assert all(value.isfinite() for value in losses_of(build(mine), batch(config)).values())


@pytest.mark.recipes
def test_a_short_run_has_the_same_losses_without_the_fast_paths(config, monkeypatch):
    """Plain: the host's own modules, and the wide head as the authors wrote it."""
    config.model.mask_head = dict(type="WideMaskHead")
    use_small_chunks(monkeypatch)
    data = batch(config)

    def curve():
        torch.manual_seed(0)
        model, losses = build(config), []
        optimizer = torch.optim.SGD(model.student.parameters(), 0.05)
        for _ in range(10):
            optimizer.zero_grad()
            (total := model.parse_losses(losses_of(model, data))[0]).backward()
            torch.nn.utils.clip_grad_norm_(model.student.parameters(), 0.1)
            optimizer.step()
            model.update_teacher(0.9)
            losses.append(total.item())
        return losses

    fast = curve()
    for name in ("use_fast_paths", "use_shared_attention"):
        monkeypatch.setattr(f"mmdet_vclr.detector.{name}", lambda _: None)
    monkeypatch.setattr("vclr.mask_head.convolve_stacked", convolve_plainly)
    plain = curve()
    print(
        "largest relative difference:",
        max(abs(ours / theirs - 1) for ours, theirs in zip(fast, plain, strict=True)),
    )
    assert fast == pytest.approx(plain, rel=2e-3) and fast[-1] < 0.97 * fast[0]
