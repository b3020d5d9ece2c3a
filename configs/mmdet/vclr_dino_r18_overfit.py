"""A check that the model can learn: train on eight images with all their labels, and test on those.

It needs no prepared views or proposals.
"""

_base_ = ["./vclr_dino_r18_small.py"]

source = _base_.train_dataloader.dataset
train_dataloader = dict(dataset=dict(indices=8, known="all", filter_cfg=None, proposal_file=None, views=[]))
val_dataloader = dict(dataset=dict(indices=8, ann_file=source.ann_file, data_prefix=source.data_prefix))
val_evaluator = dict(ann_file=source.ann_file, known="none")
test_dataloader = val_dataloader
test_evaluator = val_evaluator
train_cfg = dict(max_iters=1500, val_interval=500)
