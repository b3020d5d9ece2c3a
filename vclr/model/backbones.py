"""Backbones and a neck for where no host supplies them. A backbone maps images to a dict of levels."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import timm
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import SwinTransformer


class TimmBackbone(nn.Module):
    """The levels of any timm model. Its batch norms are frozen, as is usual in detection.

    Args:
        name: such as "resnet50.tv_in1k".
        stages: timm's `out_indices`. In a ResNet, 2 to 4 have the strides 8 to 32.
        frozen: the names of the modules that do not train.
        stride_in_1x1: put a ResNet bottleneck's stride on its first convolution, as Caffe's models do.
    """

    def __init__(
        self,
        *,
        name: str,
        stages: Sequence[int] = (2, 3, 4),
        pretrained: bool = False,
        frozen: Sequence[str] = (),
        stride_in_1x1: bool = False,
    ) -> None:
        super().__init__()
        self.arguments = {"name": name, "stages": list(stages), "stride_in_1x1": stride_in_1x1}
        self.model = timm.create_model(name, pretrained, features_only=True, out_indices=tuple(stages))
        self.channels = self.model.feature_info.channels()
        self._norms = [module for module in self.modules() if isinstance(module, nn.BatchNorm2d)]
        for module in (*self._norms, *map(self.model.get_submodule, frozen)):
            module.requires_grad_(False)
        for block in self.modules():
            if stride_in_1x1 and isinstance(block, timm.models.resnet.Bottleneck):
                block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
        self.train()

    def train(self, mode: bool = True) -> "TimmBackbone":
        super().train(mode)
        for norm in self._norms:
            norm.eval()
        return self

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {f"p{index}": level for index, level in enumerate(self.model(images))}


class SwinBackbone(nn.Module):
    """Swin as detectors use it: any image size, and a norm on each of the `stages` (0 has stride 4).

    The defaults are Swin-T's. `pretrained` names a timm Swin of the same size to start from.
    """

    def __init__(
        self,
        *,
        dim: int = 96,
        depths: Sequence[int] = (2, 2, 6, 2),
        heads: Sequence[int] = (3, 6, 12, 24),
        window: int = 7,
        stages: Sequence[int] = (1, 2, 3),
        drop_path: float = 0.2,
        pretrained: str | None = None,
    ) -> None:
        super().__init__()
        self.stages = list(stages)
        self.arguments: dict[str, Any] = {"dim": dim, "depths": list(depths), "heads": list(heads)}
        self.arguments.update(window=window, stages=self.stages)
        swin = SwinTransformer(
            [4, 4], dim, list(depths), list(heads), [window] * 2, stochastic_depth_prob=drop_path
        )
        self.features = swin.features
        for name, buffer in self.named_buffers():  # indices that follow from the window: no weights
            owner, _, leaf = name.rpartition(".")
            self.get_submodule(owner).register_buffer(leaf, buffer, persistent=False)
        if pretrained:
            weights = timm.create_model(pretrained, pretrained=True).state_dict()
            kept = (key for key in weights if key.startswith(("patch_embed.", "layers.")))
            self.features.load_state_dict({_from_timm(key): weights[key] for key in kept})
        self.channels = [dim * 2**stage for stage in stages]
        self.norms = nn.ModuleDict({str(stage): nn.LayerNorm(dim * 2**stage) for stage in stages})

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        tokens, levels = F.pad(images, (0, -images.shape[3] % 4, 0, -images.shape[2] % 4)), {}
        for stage in range(len(self.features) // 2):
            tokens = self.features[2 * stage + 1](self.features[2 * stage](tokens))
            if stage in self.stages:
                levels[f"p{stage}"] = self.norms[str(stage)](tokens).permute(0, 3, 1, 2)
        return levels


def _from_timm(key: str) -> str:
    """torchvision's name for a tensor of timm's Swin."""
    key = key.replace("patch_embed.proj", "0.0").replace("patch_embed.norm", "0.2")
    key = re.sub(r"layers\.(\d+)\.downsample", lambda match: str(2 * int(match[1])), key)
    key = re.sub(r"layers\.(\d+)\.blocks", lambda match: str(2 * int(match[1]) + 1), key)
    return key.replace("mlp.fc1", "mlp.0").replace("mlp.fc2", "mlp.3")


BACKBONES: dict[str, Any] = {"timm": TimmBackbone, "swin": SwinBackbone}


class Neck(nn.Module):
    """Bring levels of the given `channels` to `dim`, and halve the last until there are `levels`.

    It has the parameters of detrex's `ChannelMapper` with 1×1 convolutions and group norms.
    """

    def __init__(self, *, channels: Sequence[int], dim: int = 256, levels: int = 4, groups: int = 32) -> None:
        super().__init__()

        def mapping(inputs: int, **options: Any) -> nn.Sequential:
            layers = nn.Sequential()
            layers.add_module("conv", nn.Conv2d(inputs, dim, **options))
            layers.add_module("norm", nn.GroupNorm(groups, dim))
            return layers

        self.convs = nn.ModuleList(mapping(inputs, kernel_size=1) for inputs in channels)
        self.extra_convs = nn.ModuleList(
            mapping(dim if index else channels[-1], kernel_size=3, stride=2, padding=1)
            for index in range(levels - len(channels))
        )

    def forward(self, features: Mapping[str, Tensor]) -> list[Tensor]:
        *_, coarsest = sources = list(features.values())
        levels = [mapping(source) for mapping, source in zip(self.convs, sources, strict=True)]
        for mapping in self.extra_convs:
            levels.append(coarsest := mapping(coarsest))
        return levels
