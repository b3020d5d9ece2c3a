"""v-CLR on DINO with ResNet-50, trained on VOC's classes and tested on COCO's other 60.

Values are the paper's or, marked "release", those of the authors' code. It runs under detrex's
`tools/train_net.py` and under detectron2's `lazyconfig_train_net.py`. The other recipes state how they
differ from this one.
"""

import os

import torch
from detectron2.config import LazyCall as L
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.modeling.backbone import BasicStem, ResNet
from fvcore.common.param_scheduler import MultiStepParamScheduler
from omegaconf import OmegaConf

from detrex_vclr import VCLR, ClippedAdamW, OpenWorldEvaluator, ViewMapper, load_dataset, parameter_groups
from vclr.augment import AppearanceAugment
from vclr.inference import PostProcessor
from vclr.losses import Criterion
from vclr.matching import DualBranchMatcher
from vclr.model.backbones import Neck
from vclr.model.transformer import Transformer
from vclr.points import PointSampler

# Set these in the environment, or override the paths below on the command line.
data_root = os.environ.get("COCO_ROOT", "data/coco")
prepared = os.environ.get("VCLR_PREPARED", "data/vclr")

model = L(VCLR)(
    backbone=L(ResNet)(
        stem=L(BasicStem)(norm="FrozenBN"),
        stages=L(ResNet.make_default_stages)(depth=50, stride_in_1x1=False, norm="FrozenBN"),
        out_features=["res3", "res4", "res5"],
        freeze_at=1,  # release: the stem alone
    ),
    neck=L(Neck)(channels=[512, 1024, 2048], dim="${..transformer.dim}", levels="${..transformer.levels}"),
    transformer=L(Transformer)(
        variant="dino", queries=1500, dim=256, hidden=2048, levels=4, encoder_layers=6, decoder_layers=6
    ),
    denoising_queries=300,
    mask_head="wide",
    criterion=L(Criterion)(
        gt_weight=1.0,
        obj_weight=1.0,
        sim_weight=1.0,
        matcher=L(DualBranchMatcher)(pair_iou=0.5),
        points=L(PointSampler)(count=12544),  # release
    ),
    augment=L(AppearanceAugment)(),
    sim_layers=1,
    momentum=0.999,  # release
    postprocess=L(PostProcessor)(max_per_img=300, nms_iou=0.7),  # release
    test_size=[800, 1333],
)

_resize = L(T.ResizeShortestEdge)(
    short_edge_length=list(range(480, 801, 32)), max_size=1333, sample_style="choice"
)
dataloader = OmegaConf.create()
dataloader.train = L(build_detection_train_loader)(
    dataset=L(load_dataset)(
        annotations=f"{data_root}/annotations/instances_train2017.json",
        images=f"{data_root}/train2017",
        known="voc",
        proposal_file=f"{prepared}/proposals.json",
        views=[f"{prepared}/depth", f"{prepared}/edge"],
    ),
    mapper=L(ViewMapper)(
        augmentation=[L(T.RandomFlip)(), _resize],
        augmentation_with_crop=[
            L(T.RandomFlip)(),
            L(T.ResizeShortestEdge)(short_edge_length=[400, 500, 600], sample_style="choice"),
            L(T.RandomCrop)(crop_type="absolute_range", crop_size=[384, 600]),
            _resize,
        ],
    ),
    total_batch_size=16,
    num_workers=4,
)
dataloader.test = L(build_detection_test_loader)(
    dataset=L(load_dataset)(
        annotations=f"{data_root}/annotations/instances_val2017.json",
        images=f"{data_root}/val2017",
        is_train=False,
    ),
    mapper=L(ViewMapper)(
        augmentation=[
            L(T.ResizeShortestEdge)(
                short_edge_length="${model.test_size[0]}", max_size="${model.test_size[1]}"
            )
        ],
        is_train=False,
    ),
    num_workers=4,
)
dataloader.evaluator = L(OpenWorldEvaluator)(
    annotations="${..test.dataset.annotations}", known="voc", protocol="vclr", max_dets=[1, 10, 100]
)

optimizer = L(ClippedAdamW)(
    params=L(parameter_groups)(backbone_factor=0.1), lr=1e-4, weight_decay=1e-4, max_norm=0.1
)
# Eight epochs of 7,500 steps, the last at a tenth of the rate. The milestones scale with `train.max_iter`.
lr_multiplier = L(MultiStepParamScheduler)(values=[1.0, 0.1], milestones=[7, 8])

train = dict(
    output_dir="output/vclr",
    init_checkpoint="detectron2://ImageNetPretrained/torchvision/R-50.pkl",
    max_iter=60000,
    eval_period=7500,
    log_period=20,
    checkpointer=dict(period=7500, max_to_keep=8),
    device="cuda" if torch.cuda.is_available() else "cpu",
    seed=-1,
    amp=dict(enabled=False),
    ddp=dict(broadcast_buffers=False, find_unused_parameters=False, fp16_compression=False),
    # Only detrex's tool reads the rest. Our optimiser clips, and the model has its own teacher.
    clip_grad=dict(enabled=False, params=dict(max_norm=0.1, norm_type=2)),
    model_ema=dict(enabled=False, decay=0.999, device="", use_ema_weights_for_eval_only=False),
    fast_dev_run=dict(enabled=False),
    wandb=dict(enabled=False, params=dict(dir="wandb_output", project="vclr", name="vclr")),
)
