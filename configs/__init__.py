"""Recipes, each in the format of its host."""
