"""Table 8: plain DINO with masks and Swin-T."""

_base_ = ["./vclr_dino_swin_t_voc_nonvoc.py"]

model = dict(sim_layers=0, predict_with="student", data_preprocessor=dict(augment=False))
train_dataloader = dict(dataset=dict(proposal_file=None, views=[]))
