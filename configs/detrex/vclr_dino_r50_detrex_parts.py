"""The base recipe on detrex's own ResNet, neck and DINO transformer. It needs a built detrex checkout."""

from detectron2.config import LazyCall as L
from detectron2.layers import ShapeSpec
from detrex.modeling.backbone import BasicStem, ResNet
from detrex.modeling.neck import ChannelMapper
from projects.dino.modeling import DINOTransformer, DINOTransformerDecoder, DINOTransformerEncoder
from torch import nn

from .vclr_dino_r50_voc import dataloader, lr_multiplier, model, optimizer, train

model.backbone._target_, model.backbone.stem._target_ = ResNet, BasicStem
model.backbone.stages._target_ = ResNet.make_default_stages
model.neck = L(ChannelMapper)(
    input_shapes={f"res{stage}": ShapeSpec(channels=64 * 2**stage) for stage in (3, 4, 5)},
    in_features="${..backbone.out_features}",
    out_channels=256,
    num_outs=4,
    kernel_size=1,
    norm_layer=L(nn.GroupNorm)(num_groups=32, num_channels=256),
)
_layers = dict(feedforward_dim=2048, attn_dropout=0.0, ffn_dropout=0.0, num_layers=6, use_checkpoint=False)
model.transformer = L(DINOTransformer)(
    encoder=L(DINOTransformerEncoder)(**_layers),
    decoder=L(DINOTransformerDecoder)(**_layers),
    two_stage_num_proposals=1500,
)
