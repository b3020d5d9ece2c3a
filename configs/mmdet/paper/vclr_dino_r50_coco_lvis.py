"""Table 3: trained on all of COCO's classes, tested on LVIS's others. LVIS uses COCO's images."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

model = dict(num_queries=1000)
train_dataloader = dict(dataset=dict(known="coco"))

lvis = "{{$LVIS_ROOT:data/lvis}}"
annotations = f"{lvis}/lvis_v1_val.json"
val_dataloader = dict(dataset=dict(ann_file=annotations, data_prefix=dict(img=_base_.data_root)))
val_evaluator = dict(ann_file=annotations, known="coco")
test_dataloader = val_dataloader
test_evaluator = val_evaluator
