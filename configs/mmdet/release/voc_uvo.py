"""The authors' VOC model, tested on their UVO file."""

_base_ = ["./voc_nonvoc.py"]

datasets = _base_.datasets
annotations = f"{datasets}/uvo_nonvoc_val_rle.json"
val_dataloader = dict(
    dataset=dict(ann_file=annotations, data_prefix=dict(img=f"{datasets}/uvo_videos_dense_frames"))
)
val_evaluator = dict(ann_file=annotations)
test_dataloader = val_dataloader
test_evaluator = val_evaluator
