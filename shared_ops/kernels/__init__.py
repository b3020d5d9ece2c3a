"""Triton kernels, each registered with `torch.library`. They are imported only when an op needs one."""
