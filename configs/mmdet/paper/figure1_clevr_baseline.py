"""Figure 1: the same on natural images alone."""

_base_ = ["./figure1_clevr_views.py"]

train_dataloader = dict(dataset=dict(views=[]))
