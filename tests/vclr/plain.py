import torch
from torch.nn import functional as F


def convolve_plainly(levels, weight, bias):
    enlarged = [
        F.interpolate(one, levels[0].shape[2:], mode="bilinear", align_corners=True) for one in levels
    ]
    return F.conv2d(torch.cat(enlarged, 1), weight, bias, padding=1)


def use_small_chunks(monkeypatch):
    """Make small tensors take the paths of large ones."""
    monkeypatch.setattr("shapefirst.layers._LEAST_WORK", 0)
    monkeypatch.setattr("shared_ops.deform_attn._CHUNK", 1 << 14)
    monkeypatch.setattr("vclr.enlarged._CHUNK", 1)
    monkeypatch.setattr("vclr.fast_paths._HIDDEN", 1 << 17)
