"""Table 3: v-CLR on two-stage Deformable DETR."""

_base_ = ["./vclr_dino_r50_coco_lvis.py"]

_base_.model.pop("dn_cfg")
model = dict(detector="DeformableDETR", bbox_head=dict(type="DeformableDETRHead"))
