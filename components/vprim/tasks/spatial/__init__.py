"""Spatial reasoning and visual question answering."""
