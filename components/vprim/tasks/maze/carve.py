"""Mazes in which nothing but the connection of start and goal tells the answer."""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from random import Random
from typing import Literal

from vprim.data.sample import Pool, pool_of
from vprim.errors import VprimError
from vprim.tasks.maze.graph import Neighbours, distances_from, edge, neighbours_of, path_to_origin
from vprim.tasks.maze.lattice import Edge, Lattice

Algorithm = Literal["dfs", "prim", "kruskal"]
_SHORTEST_PATH = 3
_TRIES = 20_000


@lru_cache(64)
def _adjacent(lattice: Lattice) -> Neighbours:
    return neighbours_of(lattice.walls)


def _grow(rng: Random, lattice: Lattice, next_index: Callable[[int], int]) -> set[Edge]:
    """Growing from the newest cell is a depth-first search, and from a random one the simplified Prim."""
    neighbours = _adjacent(lattice)
    first = rng.randrange(len(lattice.centres))
    active, seen, tree = [first], {first}, set()
    while active:
        index = next_index(len(active))
        unseen = [cell for cell in neighbours[active[index]] if cell not in seen]
        if unseen:
            cell = rng.choice(unseen)
            tree.add(edge(active[index], cell))
            seen.add(cell)
            active.append(cell)
        else:
            active.pop(index)
    return tree


def _kruskal(rng: Random, lattice: Lattice) -> set[Edge]:
    leader = list(range(len(lattice.centres)))

    def find(cell: int) -> int:
        while leader[cell] != cell:
            leader[cell] = leader[leader[cell]]
            cell = leader[cell]
        return cell

    tree = set()
    for a, b in sorted(lattice.walls, key=lambda _: rng.random()):
        if find(a) != find(b):
            leader[find(a)] = find(b)
            tree.add((a, b))
    return tree


def spanning_tree(rng: Random, lattice: Lattice, algorithm: Algorithm) -> set[Edge]:
    if algorithm == "kruskal":
        return _kruskal(rng, lattice)
    return _grow(rng, lattice, rng.randrange if algorithm == "prim" else lambda count: count - 1)


def _cuts(tree: set[Edge], start: int, goal: int, solvable: bool) -> list[Edge]:
    """Passages to wall up: near the middle of the path, or off it. Either way, a good part of the maze is cut off."""
    neighbours = neighbours_of(tree)
    distances = distances_from(start, neighbours)
    path = [edge(*move) for move in pairwise(path_to_origin(goal, distances, neighbours))]
    if len(path) < _SHORTEST_PATH:
        return []
    margin = max(1, len(path) // 3)
    allowed = tree.difference(path) if solvable else set(path[margin:-margin])
    behind, cuts = dict.fromkeys(distances, 1), []
    least = min(len(distances) // 4, 2 * math.isqrt(len(distances)))
    for cell in list(distances)[:0:-1]:
        parent = min(neighbours[cell], key=distances.__getitem__)
        behind[parent] += behind[cell]
        if edge(parent, cell) in allowed and min(behind[cell], len(distances) - behind[cell]) >= least:
            cuts.append(edge(parent, cell))
    return cuts


def _endpoints(rng: Random, lattice: Lattice, apart: float) -> tuple[int, int]:
    start = rng.randrange(len(lattice.centres))
    away = [math.dist(centre, lattice.centres[start]) for centre in lattice.centres]
    least = apart * max(away)
    far = [cell for cell, distance in enumerate(away) if cell != start and distance >= least]
    return start, rng.choice([cell for cell in far if edge(start, cell) not in lattice.walls] or far)


def carve(
    rng: Random, lattice: Lattice, algorithm: Algorithm, solvable: bool, pool: Pool, apart: float = 0.0
) -> tuple[list[Edge], int, int]:
    """Passages, start and goal. The two cells are drawn before the walls, and every maze has as many walls.

    The goal is at least `apart` times as far from the start as the farthest cell is.
    """
    start, goal = _endpoints(rng, lattice, apart)
    for _ in range(_TRIES):
        tree = spanning_tree(rng, lattice, algorithm)
        cuts = _cuts(tree, start, goal, solvable)
        # New seeds would repeat the few layouts of a small maze, so the layout itself decides its pool.
        if cuts and pool_of(repr(passages := sorted(tree - {rng.choice(cuts)}))) == pool:
            return passages, start, goal
    raise VprimError(f"{algorithm} mazes of {len(lattice.centres)} cells are too few to split. Use a larger grid.")
