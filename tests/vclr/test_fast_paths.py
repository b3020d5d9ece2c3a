import pytest
import torch
from torch import nn

from tests.helpers import shake
from tests.vclr.plain import convolve_plainly, use_small_chunks
from vclr.enlarged import convolve_stacked
from vclr.model.backbones import Neck, TimmBackbone
from vclr.model.detector import Detector
from vclr.model.transformer import Transformer


@pytest.mark.parametrize(
    "sizes", [[(13, 21), (7, 11), (4, 6), (2, 3)], [(2, 5), (1, 3), (1, 1)], [(1, 1), (1, 1)], [(3, 4)]]
)
def test_convolving_before_enlarging_changes_no_value_and_no_gradient(sizes, monkeypatch):
    use_small_chunks(monkeypatch)
    levels = [torch.randn(2, 5, *size, dtype=torch.float64, requires_grad=True) for size in sizes]
    layer, mix = nn.Conv2d(5 * len(sizes), 150, 3).double(), torch.randn(2, 150, *sizes[0])
    outputs = [
        convolve(levels, layer.weight, layer.bias) for convolve in (convolve_stacked, convolve_plainly)
    ]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad((out * mix).sum(), [*levels, *layer.parameters()]) for out in outputs)
    )


def test_the_swapped_modules_keep_keys_results_and_gradients(monkeypatch):
    def outcome():
        torch.manual_seed(0)
        backbone = TimmBackbone(name="resnet18", stages=[1, 2])
        transformer = Transformer(queries=9, dim=32, hidden=512, levels=2, encoder_layers=2, decoder_layers=1)
        model = Detector(
            backbone=backbone, neck=Neck(channels=[64, 128], dim=32, levels=2), transformer=transformer
        )
        output, _ = shake(model)(torch.randn(2, 3, 70, 90), [(70, 90), (50, 61)])
        total = output.predictions.logits.sum() + model.mask_head(output.levels).sin().mean()
        gradients = torch.autograd.grad(total, [transformer.level_embeds, backbone.model.conv1.weight])
        return list(model.state_dict()), [output.predictions.boxes, *(one / one.norm() for one in gradients)]

    with monkeypatch.context() as patch:
        patch.setattr("vclr.model.detector.use_fast_paths", lambda _: None)
        plain = outcome()
    use_small_chunks(monkeypatch)
    fast = outcome()
    assert fast[0] == plain[0]
    torch.testing.assert_close(fast[1], plain[1], atol=1e-4, rtol=0)
