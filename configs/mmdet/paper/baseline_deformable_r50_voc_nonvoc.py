"""Table 1: plain Deformable DETR with masks, trained on the known objects alone."""

_base_ = ["./vclr_deformable_r50_voc_nonvoc.py"]

model = dict(sim_layers=0, predict_with="student", data_preprocessor=dict(augment=False))
train_dataloader = dict(dataset=dict(proposal_file=None, views=[]))
