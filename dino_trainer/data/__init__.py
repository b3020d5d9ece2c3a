"""From a folder of images to batches of crops and masks."""
