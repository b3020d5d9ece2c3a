import pytest
import torch
from detectron2.config import instantiate
from detectron2.structures import BitMasks, Boxes, Instances
from torch.nn.parallel import DistributedDataParallel

from detrex_vclr import pack_targets
from tests.detrex.conftest import batch, losses_of, optimizer_of
from tests.helpers import lacking_gradients, shake, snippet, spawn


def build(config, variant="dino"):
    if variant != "dino":
        config.model.transformer.variant, config.model.denoising_queries = variant, 0
    return instantiate(config.model).train()


@pytest.mark.parametrize("variant", ["dino", "deformable"])
@pytest.mark.parametrize("empty", [False, True])
def test_every_parameter_of_the_student_alone_learns(config, variant, empty):
    config.model.criterion.matcher.pair_iou = 0
    model = build(config, variant)
    losses = losses_of(model, batch(config, empty=empty))
    sum(losses.values()).backward()
    assert all(name.startswith("loss_") and value.isfinite() for name, value in losses.items())
    assert lacking_gradients(model) == []
    assert all(parameter.grad is None for parameter in model.teacher.parameters())
    assert (losses["loss_obj"] == 0) == (losses["loss_gt"] == 0) == (losses["loss_sim"] == 0) == empty
    assert ("loss_dn_gt" in losses) == (variant == "dino")


def test_denoising_queries_change_no_matching_query(config):
    detector, data = shake(build(config).student), batch(config)
    images = torch.randn(2, 3, 64, 64)
    targets = pack_targets([sample["instances"] for sample in data], (64, 64), "cpu")
    with_noise, without = (detector(images, [(64, 64)] * 2, some)[0] for some in (targets, None))
    assert with_noise.denoising.predictions.logits.shape[2] > 0 and without.denoising is None
    torch.testing.assert_close(vars(with_noise.predictions), vars(without.predictions), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_more_queries_than_tokens_and_half_precision(config, half):
    if half == torch.float16 and torch.__version__.startswith("2.1."):
        pytest.skip("torch 2.1 has no fp16 autocast on a CPU")
    config.model.transformer.queries = 400
    model = build(config)
    with torch.autocast("cpu", half):
        losses = losses_of(model, batch(config))
    assert all(value.dtype == torch.float32 and value.isfinite() for value in losses.values())
    for output in model.eval()(batch(config)):
        assert output["instances"].pred_masks.shape[1:] == (64, 64)


def test_a_nan_names_the_tensor_and_the_image(config):
    data = batch(config)
    data[1]["view"] = data[1]["view"] * torch.nan
    with pytest.raises(FloatingPointError, match=r"student's logits are not finite for .*0001\.png"):
        build(config)(data)


def test_a_batch_of_unequal_sizes_gives_each_image_its_own_masks(config):
    """The mask logits are set to +1 on the left half of the padded batch, and to −1 elsewhere."""
    model = build(config).eval()
    halves = torch.where(torch.arange(24) < 12, 1.0, -1.0).expand(2, 30, 1, 16, 24)
    model.teacher.mask_head.logits = lambda *_: halves
    images = [
        {"image": torch.zeros(3, 64, 96)},
        {"image": torch.zeros(3, 32, 64), "height": 64, "width": 128},
    ]
    large, small = (output["instances"].pred_masks[0] for output in model(images))
    assert torch.equal(large, (torch.arange(96) < 48).expand(64, 96))
    assert torch.equal(small, (torch.arange(128) < 96).expand(64, 128))


@pytest.mark.parametrize("own", [True, False])
def test_the_teacher_moves_once_for_each_step_of_any_optimiser(config, own):
    model = build(config)
    optimizer = optimizer_of(config, model) if own else torch.optim.SGD(model.student.parameters(), 0.1)
    teacher, student = (branch.mask_head.norm.bias for branch in (model.teacher, model.student))
    start = teacher.clone()
    for _ in range(2):  # gradients accumulate
        sum(losses_of(model, batch(config)).values()).backward()
    torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], 0.1).step()  # someone else's
    assert torch.equal(teacher, start)
    optimizer.step()
    assert not torch.equal(student, start)
    torch.testing.assert_close(teacher, 0.95 * start + 0.05 * student, atol=1e-7, rtol=0)


def test_the_optimiser_clips_slows_the_backbone_and_spares_norms(config):
    model = build(config)
    optimizer = optimizer_of(config, model)
    groups = {id(parameter): group for group in optimizer.param_groups for parameter in group["params"]}
    student, rate = model.student, config.optimizer.lr
    chosen = (
        student.backbone.model.layer2[0].conv1.weight,
        student.neck.convs[0].conv.weight,
        student.mask_head.norm.bias,
    )
    assert [(groups[id(one)]["lr"], groups[id(one)]["weight_decay"]) for one in chosen] == [
        (0.1 * rate, 1e-4),
        (rate, 1e-4),
        (rate, 0),
    ]
    sum(losses_of(model, batch(config)).values()).backward()
    optimizer.step()
    gradients = [parameter.grad.flatten() for parameter in model.parameters() if parameter.grad is not None]
    assert torch.cat(gradients).double().norm() == pytest.approx(0.1, rel=1e-3)


def one_rank(rank, config):
    torch.manual_seed(rank)  # as the tools seed their ranks
    model = build(config)
    wrapper, data = DistributedDataParallel(model, broadcast_buffers=False), batch(config, empty=rank == 1)
    assert torch.equal(model.teacher.transformer.level_embeds, model.student.transformer.level_embeds)
    for _ in range(2):
        sum(losses_of(wrapper, data).values()).backward()
    assert lacking_gradients(model) == []

    # Each rank sees one image, and only the first finds its objects.
    evaluator = instantiate(config.dataloader.evaluator)
    novel = [
        [item for item in image.instances if not item.known] for image in evaluator.recall.images.values()
    ]
    boxes = torch.tensor([[x, y, x + w, y + h] for x, y, w, h in (item.box for item in novel[0])])[
        : 0 if rank else None
    ]
    found = Instances((64, 64), pred_boxes=Boxes(boxes), scores=torch.ones(len(boxes)))
    evaluator.process([{"image_id": rank}], [{"instances": found}])
    assert evaluator.evaluate()["novel"]["bbox/AR@100"] == pytest.approx(len(novel[0]) / sum(map(len, novel)))


def test_two_ranks_of_which_one_has_no_targets(config, tmp_path):
    spawn(one_rank, tmp_path, config)


def test_the_parts_work_alone_as_the_docs_show(scenes, monkeypatch):
    monkeypatch.chdir(scenes)
    names = {}
    exec(snippet("vclr-parts.md", "## In detrex"), names)
    assert names["loss"] > 0 and names["student"].queries.grad.any()
    assert isinstance(names["sample"]["instances"].gt_masks, BitMasks)
    assert names["recall"]["novel"]["bbox/AR@100"] == 1
