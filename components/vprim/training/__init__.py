"""One training loop, its batch sources and its objectives."""
