"""Table 7: the model of table 1, tested on depth views of the validation images."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

prepared = _base_.prepared
val_dataloader = dict(dataset=dict(instead=f"{prepared}/val_depth"))
test_dataloader = val_dataloader
