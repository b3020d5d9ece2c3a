"""Table 5, row 2: proposals alone, on unchanged natural images."""

_base_ = ["./table5_3_no_sim.py"]

model = dict(data_preprocessor=dict(augment=False))
train_dataloader = dict(dataset=dict(views=[]))
