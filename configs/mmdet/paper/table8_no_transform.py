"""Table 8: Swin-T, with the student on unchanged natural images."""

_base_ = ["./vclr_dino_swin_t_voc_nonvoc.py"]

model = dict(data_preprocessor=dict(augment=False))
train_dataloader = dict(dataset=dict(views=[]))
