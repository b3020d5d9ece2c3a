"""Tables 2 and 10: the model of table 1, tested on the frames of UVO's dense validation set."""

import os

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

uvo = os.environ.get("UVO_ROOT", "data/uvo")
annotations = f"{uvo}/VideoDenseSet/UVO_video_val_dense_with_label.json"
dataloader.test.dataset.update(annotations=annotations, images=f"{uvo}/uvo_videos_dense_frames")
