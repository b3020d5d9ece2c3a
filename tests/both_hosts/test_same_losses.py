"""One model and one batch, through each host's own recipe, mapper structures and modules."""

import pytest
import torch
from detectron2.config import LazyConfig, instantiate
from detectron2.data import transforms as T
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine import Config
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from detrex_vclr import ViewMapper, load_dataset, pack_targets
from tests.helpers import ROOT, shake
from vclr.structures import BranchOutput, Denoising, Predictions
from vclr.weights.detrex import portable_name
from vclr.weights.mmdet import from_branch
from vclr.weights.portable import fill


def both_models(recipe):
    init_default_scope("mmdet")
    config = Config.fromfile(ROOT / "configs/mmdet" / recipe)
    config.merge_from_dict(
        {"model.num_queries": 40, "model.encoder.num_layers": 1, "model.decoder.num_layers": 2}
    )
    config.model.backbone.init_cfg, config.model.criterion.matcher.pair_iou = None, 0.05
    config.model.data_preprocessor.update(augment=False)
    first = MODELS.build(config.model)
    first.init_weights()
    shake(first).update_teacher(1)
    settings = LazyConfig.load(str(ROOT / "configs/detrex" / recipe)).model
    settings.transformer.update(queries=40, encoder_layers=1, decoder_layers=2)
    settings.update(augment=None, box_eps=1e-5)
    settings.criterion.matcher.pair_iou = 0.05
    second = instantiate(settings)
    for branch in ("student", "teacher"):
        tensors = from_branch(config.to_dict(), getattr(first, branch).state_dict()).tensors
        fill(getattr(second, branch), tensors, portable_name)
    return first.train(), second.train()


@pytest.fixture
def batches(data):
    """Two real images of unequal sizes, in which every other object stands for a proposal."""
    records = load_dataset(
        annotations=str(data / "coco/annotations/instances_val2017.json"), images=str(data / "coco/val2017")
    )
    second = [
        ViewMapper(augmentation=[T.Resize(size)])(record)
        for record, size in zip(records, [(96, 128), (112, 80)], strict=False)
    ]
    samples = []
    for sample in second:
        truth, sample["view"] = sample["instances"], 255 - sample["image"]
        truth.is_proposal = torch.arange(len(truth)) % 2 == 1
        masks = BitmapMasks(truth.gt_masks.tensor.numpy(), *truth.image_size)
        fields = dict(
            bboxes=truth.gt_boxes.tensor, labels=truth.gt_classes, masks=masks, is_proposal=truth.is_proposal
        )
        samples.append(
            DetDataSample(metainfo=dict(img_shape=truth.image_size), gt_instances=InstanceData(**fields))
        )
    first = {
        key: [sample[name].flip(0) for sample in second]
        for key, name in (("inputs", "image"), ("views", "view"))
    }
    return first | {"data_samples": samples}, second


def losses(models, batches):
    torch.manual_seed(0)
    first = models[0](**models[0].data_preprocessor(batches[0], True), mode="loss")
    assert 0 < first.pop("pairs_kept") < 1
    torch.manual_seed(0)
    return first, models[1](batches[1])


def test_the_same_predictions_and_targets_give_the_same_losses(batches):
    models = both_models("paper/vclr_dino_r50_voc_nonvoc.py")
    slots = pack_targets([sample["instances"] for sample in batches[1]], (112, 128), "cpu").boxes.shape[1]

    def predictions(layers, queries):
        return Predictions(
            torch.randn(layers, 2, queries),
            0.1 + 0.5 * torch.rand(layers, 2, queries, 4),
            torch.randn(layers, 2, queries, 256),
        )

    levels = [torch.randn(2, 256, 14 // step, 16 // step) for step in (1, 2, 4, 8)]
    student = BranchOutput(predictions(3, 40), Denoising(predictions(2, 4 * slots), 2), levels)
    teacher = BranchOutput(predictions(2, 40), None, levels)
    for branch, output in (("student", student), ("teacher", teacher)):
        getattr(models[0], branch).forward = lambda *_, output=output: output
        getattr(models[1], branch).forward = lambda *_, output=output: (output, (112, 128))
    first, second = losses(models, batches)
    assert len(first) == 7 and all(value > 0 for value in first.values())
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)


def test_the_same_weights_and_images_give_the_same_losses_and_gradients(batches):
    """Deformable DETR draws no noise, so the host's whole network is an oracle for ours."""
    models = both_models("paper/vclr_deformable_r50_voc_nonvoc.py")
    first, second = losses(models, batches)
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)
    (sum(first.values()) + sum(second.values())).backward()
    theirs, ours = (
        models[0].student.detector.level_embed.grad,
        models[1].student.transformer.level_embeds.grad,
    )
    assert (theirs - ours).norm() < 1e-2 * theirs.norm()
