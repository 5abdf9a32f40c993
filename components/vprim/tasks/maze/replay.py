"""Replaying a model's points on the true maze."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from vprim.data.sample import MazeGraph
from vprim.primitives import Point
from vprim.tasks.maze.graph import distances_from, neighbours_of


@dataclass(frozen=True)
class Exploration:
    explored: set[int]
    """The cells reached before the first violation."""
    violations: int


class Replay:
    def __init__(self, graph: MazeGraph) -> None:
        self.graph = graph
        self.neighbours = neighbours_of(graph.passages)
        self.reachable = distances_from(graph.start, self.neighbours)
        self._cells = {centre: cell for cell, centre in enumerate(graph.centres)}

    @cached_property
    def _places(self) -> np.ndarray:
        return np.array([complex(x * self.graph.aspect, y) for x, y in self.graph.centres])

    def cells(self, points: Iterable[Point]) -> list[int]:
        """The nearest cell to each point. Several points in a row within one cell count once."""
        cells: list[int] = []
        for point in points:
            if point not in self._cells:
                self._cells[point] = int(np.abs(self._places - complex(point.x * self.graph.aspect, point.y)).argmin())
            if self._cells[point] not in cells[-1:]:
                cells.append(self._cells[point])
        return cells

    def is_walk_from_start(self, cells: Sequence[int]) -> bool:
        return bool(cells) and cells[0] == self.graph.start and all(b in self.neighbours[a] for a, b in pairwise(cells))

    def exploration(self, point_groups: Iterable[Sequence[Point]]) -> Exploration:
        """A list of points is a walk, which must begin where the search has been.

        A lone point is a glance, as in the paper's figure 5: it explores a cell that is open to an explored one.
        Any other lone point costs nothing, but later glances no longer count, so naming every cell earns nothing.
        """
        explored, claimed, violations, glancing = {self.graph.start}, {self.graph.start}, 0, True
        for cells in filter(None, map(self.cells, point_groups)):
            if len(cells) == 1:
                if glancing and not claimed.isdisjoint(self.neighbours[cells[0]]):
                    claimed.update(cells)
                    explored.update(() if violations else cells)
                glancing &= cells[0] in claimed or cells[0] == self.graph.goal
                continue
            violations += cells[0] not in claimed
            for a, b in pairwise(cells):
                violations += b not in self.neighbours[a]
                if not violations:
                    explored.add(b)
            claimed.update(cells)
        return Exploration(explored, violations)
