"""The training curve that is kept beside a checkpoint."""

from vprim.data.versioned import Versioned


class Curve(Versioned):
    FILE = "curve.json"
    points: list[dict[str, float]]
    """Each has a `step`, and the mean of every metric since the point before."""
