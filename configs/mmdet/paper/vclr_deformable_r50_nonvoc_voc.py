"""Table 12: trained on COCO's 60 other classes, tested on VOC's."""

_base_ = ["./vclr_deformable_r50_voc_nonvoc.py"]

train_dataloader = dict(dataset=dict(known="nonvoc"))
val_evaluator = dict(known="nonvoc")
test_evaluator = val_evaluator
