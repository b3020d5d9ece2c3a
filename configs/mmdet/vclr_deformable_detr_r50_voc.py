"""v-CLR on two-stage Deformable DETR with box refinement."""

_base_ = ["./vclr_dino_r50_voc.py"]

_base_.model.pop("dn_cfg")
model = dict(detector="DeformableDETR", bbox_head=dict(type="DeformableDETRHead"))
