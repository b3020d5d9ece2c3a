"""The authors' VOC model, tested on their UVO file."""

import os

from .voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

datasets = os.environ.get("VCLR_DATASETS", "datasets")
annotations = f"{datasets}/uvo_nonvoc_val_rle.json"
dataloader.test.dataset.update(annotations=annotations, images=f"{datasets}/uvo_videos_dense_frames")
