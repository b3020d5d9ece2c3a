"""Choosing training images from an uncurated pool."""
