"""A small v-CLR that trains on a CPU: ResNet-18, 1 + 2 layers, 100 queries, 320 pixels. Values are ours."""

_base_ = ["./vclr_dino_r50_voc.py"]

ffn = dict(feedforward_channels=512)
model = dict(
    num_queries=100,
    backbone=dict(depth=18, frozen_stages=1, init_cfg=dict(checkpoint="timm://resnet18.a1_in1k")),
    neck=dict(in_channels=[128, 256, 512]),
    encoder=dict(num_layers=1, layer_cfg=dict(ffn_cfg=ffn)),
    decoder=dict(num_layers=2, layer_cfg=dict(ffn_cfg=ffn)),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=20)),
    mask_head=dict(type="LeanMaskHead", channels=64),
    criterion=dict(points=dict(count=2048)),
)
custom_hooks = [dict(type="VCLRTeacherHook", momentum=0.95), dict(type="PlainCheckpointHook")]

resize = dict(type="Resize", scale=(320, 320), keep_ratio=True)
train_pipeline = [*_base_.train_pipeline[:4], resize, *_base_.train_pipeline[5:]]
test_pipeline = [_base_.test_pipeline[0], resize, _base_.test_pipeline[2]]
train_dataloader = dict(
    num_workers=0, sampler=dict(type="InfiniteSampler"), dataset=dict(pipeline=train_pipeline)
)
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(optimizer=dict(lr=4e-4))
param_scheduler = [
    dict(type="LinearLR", by_epoch=False, start_factor=0.1, end=20),
    dict(type="PolyLR", by_epoch=False, power=0.7),
]
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=600, val_interval=600)
default_hooks = dict(
    checkpoint=dict(by_epoch=False, interval=200, max_keep_ckpts=2), logger=dict(interval=20)
)
log_processor = dict(by_epoch=False, window_size=20)
randomness = dict(seed=0)
