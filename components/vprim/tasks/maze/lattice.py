"""The cells of a maze and the walls that may stand between them, before any is carved away."""

from dataclasses import dataclass
from functools import cache

Edge = tuple[int, int]
"""Two neighbouring cells, the lower number first."""
Place = tuple[float, float]
"""Shares of the picture's width and height."""


@dataclass(frozen=True, eq=False)
class Lattice:
    centres: tuple[Place, ...]
    walls: dict[Edge, tuple[Place, Place]]
    border: tuple[Place, ...]


@cache
def rectangular(rows: int, columns: int) -> Lattice:
    walls: dict[Edge, tuple[Place, Place]] = {}
    centres = []
    for cell in range(rows * columns):
        row, column = divmod(cell, columns)
        left, top, right, bottom = column / columns, row / rows, (column + 1) / columns, (row + 1) / rows
        centres.append(((left + right) / 2, (top + bottom) / 2))
        if column + 1 < columns:
            walls[cell, cell + 1] = (right, top), (right, bottom)
        if row + 1 < rows:
            walls[cell, cell + columns] = (left, bottom), (right, bottom)
    return Lattice(tuple(centres), walls, ((0, 0), (1, 0), (1, 1), (0, 1)))
