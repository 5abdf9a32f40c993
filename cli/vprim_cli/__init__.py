"""The `vprim` command."""
