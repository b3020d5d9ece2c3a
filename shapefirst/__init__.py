"""What the methods share beside their ops: files, images, weights, the EMA update and rendered scenes."""
