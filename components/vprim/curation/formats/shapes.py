"""The upright box around each kind of shape that labelling tools draw."""

import math
from collections.abc import Sequence

from vprim.primitives import PixelBox


def from_size(left: float, top: float, width: float, height: float) -> PixelBox:
    return left, top, left + width, top + height


def from_centre(x: float, y: float, width: float, height: float) -> PixelBox:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(coordinates: Sequence[float]) -> PixelBox:
    """`coordinates` are x and y in turns."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_turned(box: PixelBox, degrees: float, pivot: tuple[float, float]) -> PixelBox:
    """Turned clockwise, as seen on a screen."""
    if not degrees:
        return box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = [(x - pivot[0], y - pivot[1]) for x in box[::2] for y in box[1::2]]
    return around([at for x, y in corners for at in (pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos)])


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> PixelBox:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return from_centre(
        x, y, 2 * math.hypot(radius_x * cos, radius_y * sin), 2 * math.hypot(radius_x * sin, radius_y * cos)
    )
