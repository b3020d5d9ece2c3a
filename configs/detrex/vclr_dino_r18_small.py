"""A small v-CLR that trains on a CPU: ResNet-18, 1 + 2 layers, 100 queries, 320 pixels. Values are ours."""

from detectron2.config import LazyCall as L
from detectron2.data import transforms as T
from fvcore.common.param_scheduler import (
    CompositeParamScheduler,
    LinearParamScheduler,
    PolynomialDecayParamScheduler,
)

from vclr.model.backbones import TimmBackbone

from .vclr_dino_r50_voc import dataloader, model, optimizer, train

model.backbone = L(TimmBackbone)(
    name="resnet18.a1_in1k", stages=[2, 3, 4], pretrained=True, frozen=["conv1", "layer1"]
)
model.neck.channels = [128, 256, 512]
model.transformer.update(queries=100, dim=128, hidden=512, encoder_layers=1, decoder_layers=2)
model.update(denoising_queries=40, mask_head="lean", mask_channels=64, momentum=0.95, test_size=[320, 320])
model.criterion.points.count = 2048

dataloader.train.mapper.augmentation[1] = L(T.ResizeShortestEdge)(
    short_edge_length="${model.test_size[0]}", max_size="${model.test_size[1]}"
)
dataloader.train.mapper.augmentation_with_crop = None
dataloader.train.update(total_batch_size=2, num_workers=0)
dataloader.test.num_workers = 0

optimizer.lr = 4e-4
lr_multiplier = L(CompositeParamScheduler)(
    schedulers=[
        L(LinearParamScheduler)(start_value=0.1, end_value=1.0),
        L(PolynomialDecayParamScheduler)(base_value=1.0, power=0.7),
    ],
    lengths=[0.03, 0.97],
    interval_scaling=["rescaled", "rescaled"],
)
train.update(output_dir="output/vclr_small", init_checkpoint="", max_iter=600, eval_period=0, seed=0)
train.checkpointer.update(period=200, max_to_keep=1)
