"""Sampling replies from a model, and sorting prompts by how often it gets them right."""
