"""Table 6: the natural image, depth and edges, which are the base recipe's views."""

_base_ = ["../vclr_dino_r50_voc.py"]
