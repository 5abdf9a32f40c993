"""Tasks: each generates, verifies and scores its own samples."""
