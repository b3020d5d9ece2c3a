"""The v-CLR authors' own model, from a checkout of Visual-AI/vCLR named by VCLR_ROOT."""

import os
from pathlib import Path

import pytest
import torch

from shapefirst.images import read_image
from tests.helpers import ROOT, shake
from vclr.segmenter import Segmenter

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif("VCLR_ROOT" not in os.environ, reason="VCLR_ROOT is not set"),
]
pytest.importorskip("detectron2")

from detectron2.checkpoint import DetectionCheckpointer  # noqa: E402
from detectron2.config import LazyConfig, instantiate  # noqa: E402
from detectron2.data import transforms as T  # noqa: E402
from omegaconf import ListConfig  # noqa: E402

from benchmarks.detection.official import official_model  # noqa: E402
from detrex_vclr import ViewMapper  # noqa: E402


@pytest.fixture(scope="module")
def authors(tmp_path_factory):
    """Their model with its EMA weights in place, and the checkpoint that their trainer's classes write."""
    model, folder = shake(official_model(2000), 0.005).eval(), tmp_path_factory.mktemp("authors")
    from detrex.modeling.ema import EMAState

    ema = EMAState.FromModel(model)
    optimizer = torch.optim.AdamW(shake(model).parameters())
    optimizer.param_groups[0]["betas"] = ListConfig([0.9, 0.999])  # as their config leaves it
    DetectionCheckpointer(model, str(folder), trainer=optimizer, ema_state=ema).save("model")
    ema.apply_to(model)
    return model, folder / "model.pth"


def break_ties_alike(detector, scores):
    """Queries follow the ranks of the encoder's scores, among which rounding alone can swap two neighbours.

    So check that our scores of all tokens are theirs, and then rank by theirs.
    """

    def hook(_, __, ours):
        print("largest difference in the tokens' scores:", (ours - scores).abs().max().item())
        torch.testing.assert_close(ours, scores, atol=1e-5, rtol=0)
        return scores

    detector.transformer.decoder.class_embed[-1].register_forward_hook(hook)


@torch.no_grad()
def test_their_checkpoint_gives_their_predictions(authors, data):
    model, checkpoint = authors
    path = sorted((data / "coco/val2017").iterdir())[0]
    width, height = read_image(path).size
    mapper = ViewMapper(augmentation=[T.ResizeShortestEdge(320, 1333)], is_train=False)
    sample, raw, select = (
        mapper({"file_name": str(path), "width": width, "height": height}),
        [],
        model.nms_inference,
    )
    model.nms_inference = lambda *outputs: raw.extend(outputs) or select(*outputs)
    token_scores = []
    model.class_embed[6].register_forward_hook(lambda _, __, scores: token_scores.append(scores))
    with model.class_embed[5].register_forward_hook(lambda _, __, logits: raw.append(logits)):
        theirs = model([sample])[0]["instances"]

    segmenter = Segmenter(checkpoint, "cpu", (320, 1333))
    break_ties_alike(segmenter.detector, token_scores[0])
    ours, expected = segmenter.raw(sample["image"])[:3], (raw[0][0, :, 0], raw[2][0], raw[3][0])
    print(
        "largest differences in logits, boxes, masks:",
        *((a - b).abs().max().item() for a, b in zip(ours, expected, strict=True)),
    )
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)

    settings = LazyConfig.load(str(ROOT / "configs/detrex/release/voc_nonvoc.py")).model
    settings.weights = str(checkpoint)
    plugin = instantiate(settings).eval()
    break_ties_alike(plugin.teacher, token_scores[0])
    hosted, alone = plugin([sample])[0]["instances"], segmenter(Path(path))
    scale = torch.tensor([width, height] * 2)
    for boxes, scores, masks in (
        (alone.boxes, alone.scores, alone.masks),
        (hosted.pred_boxes.tensor, hosted.scores, hosted.pred_masks),
    ):
        torch.testing.assert_close(scores, theirs.scores, atol=1e-4, rtol=0)
        partner = torch.cdist(boxes, theirs.pred_boxes.tensor, p=1).argmin(1)  # equal scores may swap places
        torch.testing.assert_close(
            boxes / scale, theirs.pred_boxes.tensor[partner] / scale, atol=1e-4, rtol=0
        )
        assert (masks != theirs.pred_masks[partner]).float().mean() < 1e-5
