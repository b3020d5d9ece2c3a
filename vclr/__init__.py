"""v-CLR, view-consistent learning for open-world instance segmentation, free of any host framework."""
