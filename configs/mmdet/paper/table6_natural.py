"""Tables 6 and 9: no view but the natural image."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

train_dataloader = dict(dataset=dict(views=[]))
