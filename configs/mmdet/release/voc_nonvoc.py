"""The authors' released model and schedule, on their files in their layout.

Their training file has ground truth and proposals merged, and their test file holds novel objects alone.
"""

_base_ = ["../vclr_dino_r50_voc.py"]

datasets = "{{$VCLR_DATASETS:datasets}}"
annotations = f"{datasets}/openworld_instances_nonvoc_val2017_insseg.json"

model = dict(
    num_queries=2000,
    neck=dict(bias=True),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=1)),  # the host's DINO cannot do without
    criterion=dict(denoising_weight=0.0, matcher=dict(pair_iou=0.0)),
)
train_dataloader = dict(
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(
        ann_file=f"{datasets}/vCLR_voc_train2017_top10.json",
        data_prefix=dict(img=f"{datasets}/coco/train2017"),
        known="all",
        proposal_file=None,
        views=["train2017_depth_cmap", "style_coco_train2017"],
    ),
)
val_dataloader = dict(dataset=dict(ann_file=annotations, data_prefix=dict(img=f"{datasets}/coco/val2017")))
val_evaluator = dict(ann_file=annotations, known="none", max_dets=[1, 10, 20, 30, 50, 100, 300])
test_dataloader = val_dataloader
test_evaluator = val_evaluator

param_scheduler = [dict(type="MultiStepLR", by_epoch=False, milestones=[48000], gamma=0.1)]
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=60000, val_interval=5000)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=5000))
log_processor = dict(by_epoch=False)
