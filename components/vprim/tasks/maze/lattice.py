"""The cells of a maze and the walls that may stand between them, before any is carved away."""

import cmath
import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Edge = tuple[int, int]
"""Two neighbouring cells, the lower number first."""
Place = tuple[float, float]
"""Right and down, in units of the distance between neighbouring cells."""
Topology = Literal["rectangular", "circular", "hexagonal"]

_HUB_RADIUS = 0.75
_WIDEST_SECTOR = 1.6
_ARC_POINTS = 6
_HEX_ROW = math.sqrt(3) / 2


@dataclass(frozen=True, eq=False)
class Lattice:
    centres: tuple[Place, ...]
    walls: dict[Edge, tuple[Place, ...]]
    border: tuple[tuple[Place, ...], ...]
    """Lines that always stand."""

    @cached_property
    def outline(self) -> NDArray[np.float64]:
        return np.concatenate(self.border)


@cache
def rectangular(rows: int, columns: int) -> Lattice:
    walls: dict[Edge, tuple[Place, ...]] = {}
    centres = []
    for cell in range(rows * columns):
        row, column = divmod(cell, columns)
        left, top, right, bottom = column, row, column + 1, row + 1
        centres.append(((left + right) / 2, (top + bottom) / 2))
        if column + 1 < columns:
            walls[cell, cell + 1] = (right, top), (right, bottom)
        if row + 1 < rows:
            walls[cell, cell + columns] = (left, bottom), (right, bottom)
    return Lattice(tuple(centres), walls, (((0, 0), (columns, 0), (columns, rows), (0, rows), (0, 0)),))


def _polar(radius: float, turns: float, origin: Place = (0, 0)) -> Place:
    place = cmath.rect(radius, turns * math.tau)
    return origin[0] + place.real, origin[1] + place.imag


def _arc(radius: float, first: float, last: float, points: int = _ARC_POINTS) -> tuple[Place, ...]:
    return tuple(_polar(radius, turns) for turns in np.linspace(first, last, points))


@cache
def circular(rings: int) -> Lattice:
    """A hub and `rings` rings. A ring has twice the sectors of the one inside it where they would grow too wide."""
    centres: list[Place] = [(0, 0)]
    walls: dict[Edge, tuple[Place, ...]] = {}
    inner = range(1)
    for ring in range(rings):
        radius = _HUB_RADIUS + ring
        count = len(inner) * (2 if math.tau * radius / len(inner) > _WIDEST_SECTOR else 1) if ring else 6
        cells = range(len(centres), len(centres) + count)
        for sector, cell in enumerate(cells):
            first, last = sector / count, (sector + 1) / count
            centres.append(_polar(radius + 0.5, (first + last) / 2))
            walls[inner[sector * len(inner) // count], cell] = _arc(radius, first, last)
            beside = cells[(sector + 1) % count]
            walls[min(cell, beside), max(cell, beside)] = _polar(radius, last), _polar(radius + 1, last)
        inner = cells
    return Lattice(tuple(centres), walls, (_arc(_HUB_RADIUS + rings, 0, 1, 97),))


@cache
def hexagonal(rows: int, columns: int) -> Lattice:
    """Pointed at the top, with every other row shifted by half a cell."""
    cells = {(2 * column + row % 2, row): row * columns + column for row in range(rows) for column in range(columns)}
    centres = tuple((half_steps / 2, row * _HEX_ROW) for half_steps, row in cells)
    walls: dict[Edge, tuple[Place, ...]] = {}
    border = []
    for (half_steps, row), cell in cells.items():
        for side, (across, down) in enumerate(((2, 0), (1, 1), (-1, 1), (-2, 0), (-1, -1), (1, -1))):
            ends = tuple(_polar(0.5 / _HEX_ROW, (side + half) / 6, centres[cell]) for half in (-0.5, 0.5))
            other = cells.get((half_steps + across, row + down))
            if other is None:
                border.append(ends)
            elif other > cell:
                walls[cell, other] = ends
    return Lattice(centres, walls, tuple(border))


def lattice_of(topology: Topology, across: int, aspect: float) -> Lattice:
    """About `across` squared cells, in a shape that fills a picture of this aspect ratio."""
    if topology == "circular":
        return circular(max(2, across // 2))
    stretch = math.sqrt(aspect * (_HEX_ROW if topology == "hexagonal" else 1))
    rows, columns = max(4, round(across / stretch)), max(4, round(across * stretch))
    return hexagonal(rows, columns) if topology == "hexagonal" else rectangular(rows, columns)
