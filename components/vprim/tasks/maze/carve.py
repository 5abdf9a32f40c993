"""Mazes in which nothing but the connection of start and goal tells the answer."""

import zlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from random import Random
from typing import Literal

from vprim.data.sample import Pool
from vprim.errors import VprimError
from vprim.tasks.maze.graph import distances_from, edge, neighbours_of, path_to_origin
from vprim.tasks.maze.lattice import Edge, Lattice

Algorithm = Literal["dfs", "prim", "kruskal"]
_POOLS: tuple[Pool, ...] = ("eval", "rl", *("train",) * 6)
_SHORTEST_PATH = 3
_TRIES = 20_000


def _grow(rng: Random, lattice: Lattice, next_index: Callable[[int], int]) -> set[Edge]:
    neighbours = neighbours_of(lattice.walls)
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


def pool_of(passages: Sequence[Edge]) -> Pool:
    """New seeds would repeat the few layouts of a small maze, so the layout itself decides its pool."""
    return _POOLS[zlib.crc32(repr(sorted(passages)).encode()) % len(_POOLS)]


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
    for cell in list(distances)[:0:-1]:
        parent = min(neighbours[cell], key=distances.__getitem__)
        behind[parent] += behind[cell]
        if edge(parent, cell) in allowed and min(behind[cell], len(distances) - behind[cell]) >= len(distances) // 4:
            cuts.append(edge(parent, cell))
    return cuts


def carve(
    rng: Random, lattice: Lattice, algorithm: Algorithm, solvable: bool, pool: Pool
) -> tuple[list[Edge], int, int]:
    """Passages, start and goal. The two cells are drawn before the walls, and every maze has as many walls."""
    start = rng.randrange(len(lattice.centres))
    goal = rng.choice([c for c in range(len(lattice.centres)) if c != start and edge(start, c) not in lattice.walls])
    for _ in range(_TRIES):
        tree = spanning_tree(rng, lattice, algorithm)
        cuts = _cuts(tree, start, goal, solvable)
        if cuts and pool_of(passages := sorted(tree - {rng.choice(cuts)})) == pool:
            return passages, start, goal
    raise VprimError(f"{algorithm} mazes of {len(lattice.centres)} cells are too few to split. Use a larger grid.")
