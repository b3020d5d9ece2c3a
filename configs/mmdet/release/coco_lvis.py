"""The authors' COCO model, tested on their LVIS file."""

_base_ = ["./voc_nonvoc.py"]

datasets = _base_.datasets
annotations = f"{datasets}/openworld_lvis_noncoco_val_correct.json"
train_dataloader = dict(dataset=dict(ann_file=f"{datasets}/vCLR_coco_train2017_top5.json"))
val_dataloader = dict(dataset=dict(ann_file=annotations, data_prefix=dict(img=f"{datasets}/lvis_val")))
val_evaluator = dict(ann_file=annotations)
test_dataloader = val_dataloader
test_evaluator = val_evaluator
