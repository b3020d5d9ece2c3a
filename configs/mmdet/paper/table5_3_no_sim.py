"""Table 5, row 3: proposals and views, but no L_sim."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

model = dict(sim_layers=0)
