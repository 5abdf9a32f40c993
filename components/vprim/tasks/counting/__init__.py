"""Coarse and fine-grained counting."""
