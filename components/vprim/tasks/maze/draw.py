"""A maze as a picture."""

from collections.abc import Collection, Mapping
from random import Random

import cv2
import numpy as np

from vprim.data import scenes
from vprim.data.images import Pixels
from vprim.tasks.maze.lattice import Edge, Lattice


def draw_maze(
    rng: Random,
    lattice: Lattice,
    passages: Collection[Edge],
    markers: Mapping[int, tuple[str, str]],
    size: tuple[int, int],
    cell_pixels: int,
) -> Pixels:
    """`markers` gives a colour and a form for some cells."""
    pixels = scenes.canvas(*size, scenes.tint(rng, 200, 255))
    ink, thickness = scenes.tint(rng, 0, 110), max(1, round(cell_pixels * rng.uniform(0.1, 0.18)))
    standing = [ends for wall, ends in lattice.walls.items() if wall not in passages]
    cv2.polylines(pixels, list(np.rint(np.multiply(standing, size)).astype(np.int32)), False, ink, thickness)
    cv2.polylines(pixels, [np.rint(np.multiply(lattice.border, size)).astype(np.int32)], True, ink, thickness)
    for cell, (colour, form) in markers.items():
        x, y = (round(share * extent) for share, extent in zip(lattice.centres[cell], size, strict=True))
        half = round(cell_pixels * rng.uniform(0.2, 0.27))
        scenes.draw_shape(pixels, scenes.Shape(colour, form, (x - half, y - half, x + half, y + half)))
    return pixels
