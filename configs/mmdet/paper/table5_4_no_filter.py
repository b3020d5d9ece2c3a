"""Table 5, row 4: L_sim on every pair of queries."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

model = dict(criterion=dict(matcher=dict(pair_iou=0.0)))
