"""A maze as a picture."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from random import Random
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from vprim.data import scenes
from vprim.data.images import Pixels
from vprim.tasks import canvas
from vprim.tasks.maze.lattice import Edge, Lattice

WallStyle = Literal["thin", "solid", "thick", "gradient"]
_THICKNESS: dict[WallStyle, tuple[float, float]] = {
    "thin": (0.05, 0.07),
    "solid": (0.09, 0.14),
    "thick": (0.22, 0.28),
    "gradient": (0.12, 0.2),
}
"""As shares of a cell."""
_THINNEST_PIXELS = 3


@dataclass(frozen=True)
class Placement:
    """Where a lattice lies in a picture."""

    size: canvas.Size
    cell_pixels: float
    turn: NDArray[np.float64]
    shift: NDArray[np.float64]

    def __call__(self, places: ArrayLike) -> NDArray[np.float64]:
        return np.asarray(places) @ self.turn * self.cell_pixels + self.shift


def fit(lattice: Lattice, size: canvas.Size, degrees: float, margin: float) -> Placement:
    """Turned, centred, and as large as leaves `margin` cells free on every side."""
    turn = np.asarray(cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2], np.float64)
    outline = lattice.outline @ turn
    low, high = outline.min(0), outline.max(0)
    scale = float((size / (high - low + 2 * margin)).min())
    return Placement(size, scale, turn, (size - (low + high) * scale) / 2)


def _standing(lattice: Lattice, passages: Collection[Edge], placement: Placement) -> list[NDArray[np.float64]]:
    lines = [*lattice.border, *(line for wall, line in lattice.walls.items() if wall not in passages)]
    return [placed for n in set(map(len, lines)) for placed in placement([line for line in lines if len(line) == n])]


def draw_walls(
    rng: Random,
    pixels: Pixels,
    lattice: Lattice,
    passages: Collection[Edge],
    placement: Placement,
    style: WallStyle,
    theme: canvas.Theme,
) -> None:
    lines = _standing(lattice, passages, placement)
    width = max(_THINNEST_PIXELS, placement.cell_pixels * rng.uniform(*_THICKNESS[style]))
    if style != "gradient":
        canvas.stroke(pixels, lines, theme.ink(rng.uniform(-0.1, 0.1)), width)
        return
    mask = np.zeros(pixels.shape[:2], np.uint8)
    canvas.stroke(mask, lines, (255, 255, 255), width)
    turns = rng.sample((0, 0.15, 0.3, 0.45), 4)
    canvas.paint_through(pixels, canvas.blend(map(theme.ink, turns), 2, placement.size), mask)


def draw_plain(
    rng: Random,
    lattice: Lattice,
    passages: Collection[Edge],
    markers: Mapping[int, tuple[str, str]],
    placement: Placement,
) -> Pixels:
    """Hard edges and flat colours, which a tiny model learns from soonest. `markers` are colours and forms."""
    pixels = scenes.canvas(*placement.size, scenes.tint(rng, 200, 255))
    ink, thickness = scenes.tint(rng, 0, 110), max(1, round(placement.cell_pixels * rng.uniform(0.1, 0.18)))
    lines = [line.astype(np.int32) for line in _standing(lattice, passages, placement)]
    cv2.polylines(pixels, lines, False, ink, thickness)
    for cell, (colour, form) in markers.items():
        x, y = map(round, placement(lattice.centres[cell]))
        half = round(placement.cell_pixels * rng.uniform(0.2, 0.27))
        scenes.draw_shape(pixels, scenes.Shape(colour, form, (x - half, y - half, x + half, y + half)))
    return pixels
