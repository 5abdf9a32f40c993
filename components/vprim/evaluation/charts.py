"""Training curves as coordinates for an SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 240, 110
_SHOWN = ("reward", "loss")


@dataclass(frozen=True)
class Chart:
    title: str
    metric: str
    line: str
    low: float
    high: float
    last: float
    steps: int


def chart_of(title: str, points: Sequence[Mapping[str, float]]) -> Chart:
    metric = next(name for name in _SHOWN if name in points[0])
    values, steps = [point[metric] for point in points], points[-1]["step"]
    low, high = min(values), max(values)
    line = " ".join(
        f"{point['step'] / steps * WIDTH:.1f},{HEIGHT * (high - value) / (high - low or 1):.1f}"
        for point, value in zip(points, values, strict=True)
    )
    return Chart(title, metric, line, low, high, values[-1], int(steps))
