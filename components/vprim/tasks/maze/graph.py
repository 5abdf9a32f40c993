"""Walking a maze's passages."""

from collections import defaultdict
from collections.abc import Iterable

from vprim.tasks.maze.lattice import Edge

Neighbours = dict[int, list[int]]


def edge(a: int, b: int) -> Edge:
    return (a, b) if a < b else (b, a)


def neighbours_of(edges: Iterable[Edge]) -> Neighbours:
    """In ascending order."""
    neighbours: Neighbours = defaultdict(list)
    for a, b in sorted(edges):
        neighbours[a].append(b)
        neighbours[b].append(a)
    return neighbours


def distances_from(origin: int, neighbours: Neighbours) -> dict[int, int]:
    """Every cell in reach, nearest first."""
    distances, queue = {origin: 0}, [origin]
    for cell in queue:
        for other in neighbours[cell]:
            if other not in distances:
                distances[other] = distances[cell] + 1
                queue.append(other)
    return distances


def path_to_origin(cell: int, distances: dict[int, int], neighbours: Neighbours) -> list[int]:
    path = [cell]
    while distances[path[-1]]:
        path.append(min(neighbours[path[-1]], key=distances.__getitem__))
    return path


def explore(start: int, goal: int | None, neighbours: Neighbours) -> list[list[int]]:
    """A depth-first search, as runs of forward moves. Each later run begins at the fork it went back to."""
    runs, trail, seen = [[start]], [start], {start}
    while trail and trail[-1] != goal:
        step = next((cell for cell in neighbours[trail[-1]] if cell not in seen), None)
        if step is None:
            trail.pop()
            continue
        if runs[-1][-1] != trail[-1]:
            runs.append([trail[-1]])
        runs[-1].append(step)
        trail.append(step)
        seen.add(step)
    return runs
