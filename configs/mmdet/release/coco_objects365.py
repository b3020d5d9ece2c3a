"""The authors' COCO model, tested on their Objects365 file."""

_base_ = ["./coco_lvis.py"]

datasets = _base_.datasets
annotations = f"{datasets}/openworld_objects365_noncoco_val.json"
val_dataloader = dict(dataset=dict(ann_file=annotations, data_prefix=dict(img=f"{datasets}/object365_val")))
val_evaluator = dict(ann_file=annotations)
test_dataloader = val_dataloader
test_evaluator = val_evaluator
