"""v-CLR on DINO with ResNet-50, trained on VOC's classes and tested on COCO's other 60.

Values are the paper's or, marked "release", those of the authors' code. The optimiser and the schedule
are for a total batch of 16. The recipes under `paper/` and `release/` state how they differ from this one.
"""

_base_ = ["mmdet::_base_/default_runtime.py"]
custom_imports = dict(imports=["mmdet_vclr"])

# Set these in the environment, or override the paths below with --cfg-options.
data_root = "{{$COCO_ROOT:data/coco}}"
prepared = "{{$VCLR_PREPARED:data/vclr}}"

attention = dict(embed_dims=256, num_levels=4, dropout=0.0)
ffn = dict(embed_dims=256, feedforward_channels=2048, ffn_drop=0.0)
model = dict(
    type="VCLR",
    data_preprocessor=dict(
        type="VCLRDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    detector="DINO",
    num_queries=1500,
    with_box_refine=True,
    as_two_stage=True,
    backbone=dict(
        type="ResNet",
        depth=50,
        out_indices=(1, 2, 3),
        frozen_stages=0,  # release: the stem alone
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="torchvision://resnet50"),
    ),
    neck=dict(
        type="ChannelMapper",
        in_channels=[512, 1024, 2048],
        out_channels=256,
        kernel_size=1,
        num_outs=4,
        act_cfg=None,
        norm_cfg=dict(type="GN", num_groups=32),
    ),
    positional_encoding=dict(num_feats=128, normalize=True, offset=-0.5, temperature=10000),  # release
    encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=attention, ffn_cfg=ffn)),
    decoder=dict(
        num_layers=6,
        return_intermediate=True,
        post_norm_cfg=None,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=256, num_heads=8, dropout=0.0),
            cross_attn_cfg=attention,
            ffn_cfg=ffn,
        ),
    ),
    bbox_head=dict(type="DINOHead", num_classes=1, loss_cls=dict(type="FocalLoss", use_sigmoid=True)),
    # The host counts positives alone, so 150 are the paper's 300 denoising queries.
    dn_cfg=dict(label_noise_scale=0.5, box_noise_scale=1.0, group_cfg=dict(num_dn_queries=150)),
    mask_head=dict(type="WideMaskHead"),
    criterion=dict(
        type="VCLRCriterion", gt_weight=1.0, obj_weight=1.0, sim_weight=1.0, matcher=dict(pair_iou=0.5)
    ),
    test_cfg=dict(max_per_img=300, nms_iou=0.7),  # release
)
custom_hooks = [dict(type="VCLRTeacherHook", momentum=0.999), dict(type="PlainCheckpointHook")]

resize = dict(
    type="RandomChoiceResize", scales=[(side, 1333) for side in range(480, 801, 32)], keep_ratio=True
)
resize_and_crop = [
    dict(type="RandomChoiceResize", scales=[(400, 4200), (500, 4200), (600, 4200)], keep_ratio=True),
    dict(type="RandomCrop", crop_type="absolute_range", crop_size=(384, 600), allow_negative_crop=True),
    resize,
]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadRandomView"),
    dict(type="LoadDeferredMasks"),
    dict(type="RandomFlip", prob=0.5),
    dict(type="RandomChoice", transforms=[[resize], resize_and_crop]),
    dict(type="PackVCLRInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(1333, 800), keep_ratio=True),
    dict(type="PackDetInputs"),
]

train_dataloader = dict(
    batch_size=2,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(
        type="OpenWorldDataset",
        ann_file=f"{data_root}/annotations/instances_train2017.json",
        data_prefix=dict(img=f"{data_root}/train2017"),
        known="voc",
        proposal_file=f"{prepared}/proposals.json",
        views=[f"{prepared}/depth", f"{prepared}/edge"],
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=train_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="OpenWorldDataset",
        ann_file=f"{data_root}/annotations/instances_val2017.json",
        data_prefix=dict(img=f"{data_root}/val2017"),
        test_mode=True,
        pipeline=test_pipeline,
    ),
)
val_evaluator = dict(
    type="OpenWorldRecall", ann_file=f"{data_root}/annotations/instances_val2017.json", known="voc"
)
test_dataloader = val_dataloader
test_evaluator = val_evaluator

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=1e-4),
    clip_grad=dict(max_norm=0.1),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)), norm_decay_mult=0.0),
)
auto_scale_lr = dict(enable=False, base_batch_size=16)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[7], gamma=0.1)]
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=8, val_interval=1)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
