"""Whatever gives a verdict where the paper prompts a model."""
