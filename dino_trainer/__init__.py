"""A DINOv2-style self-supervised trainer that takes plugins."""
