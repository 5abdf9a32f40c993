"""Icons, letters and numbers that mark places in a picture."""

import math
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vprim.data import scenes
from vprim.data.images import Pixels
from vprim.tasks.canvas import paint_through

_Outline = list[tuple[float, float]]
_SUPERSAMPLING = 4


def _arc(x: float, y: float, radius: float, first: float = 0, last: float = 360) -> _Outline:
    return [(x + radius * math.cos(a), y + radius * math.sin(a)) for a in np.radians(np.linspace(first, last, 40))]


def _spikes(count: int, inner: float) -> _Outline:
    radii = [10, inner] * count
    return [(r * math.sin(math.pi * k / count), -r * math.cos(math.pi * k / count)) for k, r in enumerate(radii)]


def _mirrored(*right: tuple[float, float]) -> _Outline:
    return [*right, *((-x, y) for x, y in reversed(right))]


# Each fits a circle of radius 10, with y downward.
ICONS: dict[str, _Outline] = {
    "circle": _arc(0, 0, 9),
    "square": _mirrored((7, -7), (7, 7)),
    "triangle": _mirrored((0, -10), (8.5, 5.5)),
    "diamond": _mirrored((0, -10), (7, 0), (0, 10)),
    "star": _spikes(5, 4.4),
    "sun": _spikes(12, 6.5),
    "heart": _mirrored(*_arc(4.2, -2.8, 4.6, 205, 405), (0, 9)),
    "moon": _arc(0, 0, 9, 50, 310) + _arc(5, 0, 6.9, 277, 83),
    "cross": _mirrored((3, -9), (3, -3), (9, -3), (9, 3), (3, 3), (3, 9)),
    "house": _mirrored((0, -9.5), (9.5, -1), (6.5, -1), (6.5, 7.5), (2, 7.5), (2, 2)),
    "crown": _mirrored((0, -8), (3.6, -0.5), (8.5, -5.2), (7, 6.5)),
    "tree": _mirrored((0, -10), (5.5, -2.5), (2.8, -2.5), (8, 5), (1.5, 5), (1.5, 9.5)),
    "arrow": _mirrored((0, -10), (8, 0), (3, 0), (3, 9)),
    "hourglass": _mirrored((6, -8), (6, -6), (1, 0), (6, 6), (6, 8)),
    "umbrella": _mirrored(*_arc(0, 0.5, 9.5, 270, 360), (1, 0.5), (1, 9.5)),
    "drop": _mirrored((0, -10), *_arc(0, 3, 6.3, -30, 90)),
    "lightning": [(3, -9.5), (-6.5, 2), (-1, 2), (-3, 9.5), (6.5, -2), (1, -2)],
    "flag": [(-5.5, -8), (8.5, -3.5), (-3.5, 1.5), (-3.5, 8.5), (-5.5, 8.5)],
}


@lru_cache(2048)
def _mask(glyph: str, radius: int) -> Pixels:
    half = radius * _SUPERSAMPLING
    image = Image.new("L", (2 * half, 2 * half))
    pen = ImageDraw.Draw(image)
    if glyph in ICONS:
        pen.polygon([(half * (1 + x / 10), half * (1 + y / 10)) for x, y in ICONS[glyph]], 255)
    else:
        font = ImageFont.load_default(half * (1.8 if len(glyph) == 1 else 1.45))
        left, top, right, bottom = font.getbbox(glyph)
        corner = half - (left + right) / 2, half - (top + bottom) / 2
        pen.text(corner, glyph, 255, font, stroke_width=max(1, half // 18))
    return np.asarray(image.reduce(_SUPERSAMPLING))


def stamp(pixels: Pixels, glyph: str, x: float, y: float, radius: float, colour: scenes.Colour) -> None:
    """`glyph` is an icon's name, or else one or two characters. It must lie wholly in the picture."""
    half, column, row = round(radius), round(x), round(y)
    patch = pixels[row - half : row + half, column - half : column + half]
    paint_through(patch, scenes.canvas(2 * half, 2 * half, colour), _mask(glyph, half))
