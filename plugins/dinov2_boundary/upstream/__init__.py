"""The boundary branch in an unedited checkout of facebookresearch/dinov2."""
