"""Table 4: plain DINO with masks, trained on the known objects alone."""

_base_ = ["./vclr_dino_r50_coco_objects365.py"]

model = dict(sim_layers=0, predict_with="student", data_preprocessor=dict(augment=False))
train_dataloader = dict(dataset=dict(proposal_file=None, views=[]))
