"""The demo: rendered 128-pixel scenes in which only red metal objects are labelled. Values are ours."""

_base_ = ["./vclr_dino_r18_small.py"]

scenes = "{{$SCENES_ROOT:outputs/demo/work/scenes}}"
known = ["red metal"]

# The objects are small, so the levels start at stride 4.
model = dict(
    num_queries=30,
    backbone=dict(num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=(0, 1, 2)),
    neck=dict(in_channels=[64, 128, 256]),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=10)),
    criterion=dict(points=dict(count=1024)),
)

resize = dict(type="Resize", scale=(128, 128), keep_ratio=True)
train_dataloader = dict(
    dataset=dict(
        ann_file=f"{scenes}/train.json",
        data_prefix=dict(img=f"{scenes}/train"),
        known=known,
        proposal_file=f"{scenes}/proposals.json",
        views=[f"{scenes}/depth", f"{scenes}/edge"],
        pipeline=[*_base_.train_pipeline[:4], resize, *_base_.train_pipeline[5:]],
    )
)
val_dataloader = dict(
    dataset=dict(
        ann_file=f"{scenes}/val.json",
        data_prefix=dict(img=f"{scenes}/val"),
        pipeline=[_base_.test_pipeline[0], resize, _base_.test_pipeline[2]],
    )
)
val_evaluator = dict(ann_file=f"{scenes}/val.json", known=known)
test_dataloader = val_dataloader
test_evaluator = val_evaluator

train_cfg = dict(max_iters=900, val_interval=900)
default_hooks = dict(logger=dict(interval=50))
