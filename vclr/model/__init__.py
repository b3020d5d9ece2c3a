"""A whole detector in plain PyTorch: what `detrex_vclr` trains and what `vclr segment` runs."""
