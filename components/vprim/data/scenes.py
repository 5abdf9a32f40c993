"""Generated pictures of coloured shapes that do not overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np

from vprim.data.images import Pixels

Colour = tuple[int, int, int]

COLOURS: dict[str, Colour] = {
    "red": (220, 45, 45),
    "green": (40, 165, 70),
    "blue": (45, 90, 225),
    "yellow": (235, 200, 30),
    "purple": (150, 60, 200),
    "cyan": (35, 195, 210),
}
FORMS = ("circle", "square", "triangle")
_PLACEMENT_TRIES = 40


@dataclass(frozen=True)
class Shape:
    colour: str
    form: str
    box: tuple[int, int, int, int]
    """Pixels; right and bottom are exclusive."""


def tint(rng: Random, low: int, high: int) -> Colour:
    return rng.randint(low, high), rng.randint(low, high), rng.randint(low, high)


def canvas(width: int, height: int, colour: Colour) -> Pixels:
    return np.tile(np.array(colour * width, np.uint8), (height, 1)).reshape(height, width, 3)


def draw_shape(pixels: Pixels, shape: Shape) -> None:
    left, top, right, bottom = shape.box
    right, bottom, colour = right - 1, bottom - 1, COLOURS[shape.colour]
    if shape.form == "square":
        cv2.rectangle(pixels, (left, top), (right, bottom), colour, cv2.FILLED)
    elif shape.form == "circle":
        # In half pixels, so that a circle of even width fills its box.
        cv2.circle(pixels, (left + right, top + bottom), right - left, colour, cv2.FILLED, cv2.LINE_AA, shift=1)
    else:
        corners = np.array([(left, bottom), (right, bottom), ((left + right) // 2, top)])
        cv2.fillConvexPoly(pixels, corners, colour, cv2.LINE_AA)


def scatter(
    rng: Random, kinds: Iterable[tuple[str, str]], width: int, height: int, sides: tuple[int, int]
) -> list[Shape]:
    """One shape for each colour and form in `kinds`, except those that find no room."""
    shapes: list[Shape] = []
    for colour, form in kinds:
        side = rng.randint(*sides)
        for _ in range(_PLACEMENT_TRIES):
            x, y = 1 + int(rng.random() * (width - side - 1)), 1 + int(rng.random() * (height - side - 1))
            if all(
                x > right + 1 or y > bottom + 1 or x + side < left - 1 or y + side < top - 1
                for left, top, right, bottom in (shape.box for shape in shapes)
            ):
                shapes.append(Shape(colour, form, (x, y, x + side, y + side)))
                break
    return shapes


def draw_scene(rng: Random, shapes: Sequence[Shape], width: int, height: int) -> Pixels:
    pixels = canvas(width, height, tint(rng, 215, 255))
    for shape in shapes:
        draw_shape(pixels, shape)
    return pixels
