"""Table 5, row 5: no proposals, but the baseline's own labels on the images without a known object.

Make them with `vclr propose IMAGES --weights BASELINE --out $VCLR_PREPARED/self_labels.json`.
"""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

prepared = _base_.prepared
train_dataloader = dict(dataset=dict(proposal_file=f"{prepared}/self_labels.json", unlabelled_only=True))
