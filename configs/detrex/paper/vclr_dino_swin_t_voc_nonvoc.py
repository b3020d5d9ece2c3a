"""Table 8: v-CLR with Swin-T."""

from detectron2.config import LazyCall as L

from vclr.model.backbones import SwinBackbone

from .vclr_dino_r50_voc_nonvoc import dataloader, lr_multiplier, model, optimizer, train

model.backbone = L(SwinBackbone)(
    stages=[1, 2, 3], drop_path=0.2, pretrained="swin_tiny_patch4_window7_224.ms_in1k"
)
model.neck.channels = [192, 384, 768]
train.init_checkpoint = ""
