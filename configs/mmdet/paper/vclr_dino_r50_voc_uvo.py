"""Tables 2 and 10: the model of table 1, tested on the frames of UVO's dense validation set."""

_base_ = ["./vclr_dino_r50_voc_nonvoc.py"]

uvo = "{{$UVO_ROOT:data/uvo}}"
annotations = f"{uvo}/VideoDenseSet/UVO_video_val_dense_with_label.json"
val_dataloader = dict(
    dataset=dict(ann_file=annotations, data_prefix=dict(img=f"{uvo}/uvo_videos_dense_frames"))
)
val_evaluator = dict(ann_file=annotations)
test_dataloader = val_dataloader
test_evaluator = val_evaluator
