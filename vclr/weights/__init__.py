"""Trained models without their host: the exported format, and the checkpoints that convert to it."""
