"""Tables 6 and 9: the natural image and a stylised one."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

prepared = _base_.prepared
train_dataloader = dict(dataset=dict(views=[f"{prepared}/style"]))
