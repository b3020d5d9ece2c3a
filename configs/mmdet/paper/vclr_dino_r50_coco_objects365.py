"""Table 4: the model of table 3, tested on Objects365, which has boxes only."""

_base_ = ["./vclr_dino_r50_coco_lvis.py"]

objects365 = "{{$OBJECTS365_ROOT:data/objects365}}"
annotations = f"{objects365}/annotations/objects365_val.json"
val_dataloader = dict(dataset=dict(ann_file=annotations, data_prefix=dict(img=f"{objects365}/val")))
val_evaluator = dict(ann_file=annotations)
test_dataloader = val_dataloader
test_evaluator = val_evaluator
