"""Average recall, and the studies of robustness that build on it."""
