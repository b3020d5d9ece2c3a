"""v-CLR's training step, inference and data loading in both hosts, beside the authors' code."""
