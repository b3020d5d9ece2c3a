"""Table 1: the paper's best model, with depth and stylised views."""

_base_ = ["../vclr_dino_r50_voc.py"]

prepared = _base_.prepared
train_dataloader = dict(dataset=dict(views=[f"{prepared}/depth", f"{prepared}/style"]))
