"""Figure 1 and appendix A.2: plain DINO on CLEVR's red metal objects, with depth and stylised views.

It wants COCO files whose classes are colour and material, and a total batch of 8.
"""

_base_ = ["./baseline_dino_r50_voc_nonvoc.py"]

clevr = "{{$CLEVR_ROOT:data/clevr}}"
model = dict(num_queries=900)
train_dataloader = dict(
    batch_size=8,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(
        ann_file=f"{clevr}/train.json",
        data_prefix=dict(img=f"{clevr}/train"),
        known=["red metal"],
        views=[f"{clevr}/depth", f"{clevr}/style"],
    ),
)
val_dataloader = dict(dataset=dict(ann_file=f"{clevr}/val.json", data_prefix=dict(img=f"{clevr}/val")))
val_evaluator = dict(ann_file=f"{clevr}/val.json", known=["red metal"])
test_dataloader = val_dataloader
test_evaluator = val_evaluator

param_scheduler = []
train_cfg = dict(_delete_=True, type="IterBasedTrainLoop", max_iters=2000, val_interval=2000)
default_hooks = dict(checkpoint=dict(by_epoch=False, interval=2000))
log_processor = dict(by_epoch=False)
