"""Replaying a model's points on the true maze."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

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

    def cells(self, points: Iterable[Point]) -> list[int]:
        """The nearest cell to each point. Several points in a row within one cell count once."""
        cells: list[int] = []
        for point in points:
            if point not in self._cells:
                centres = self.graph.centres
                self._cells[point] = min(range(len(centres)), key=lambda cell: math.dist(centres[cell], point))
            if self._cells[point] not in cells[-1:]:
                cells.append(self._cells[point])
        return cells

    def is_walk_from_start(self, cells: Sequence[int]) -> bool:
        return bool(cells) and cells[0] == self.graph.start and all(b in self.neighbours[a] for a, b in pairwise(cells))

    def exploration(self, point_groups: Iterable[Sequence[Point]]) -> Exploration:
        """A lone point only mentions a place. A list is a walk, which must begin where the search has been."""
        explored, claimed, violations = {self.graph.start}, {self.graph.start}, 0
        for cells in map(self.cells, point_groups):
            if len(cells) < 2:
                continue
            violations += cells[0] not in claimed
            for a, b in pairwise(cells):
                violations += b not in self.neighbours[a]
                if not violations:
                    explored.add(b)
            claimed.update(cells)
        return Exploration(explored, violations)
