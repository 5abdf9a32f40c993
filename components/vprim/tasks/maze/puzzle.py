"""One drawn maze with its truth, for the tasks that ask about it."""

from dataclasses import dataclass
from random import Random

from pydantic import Field

from vprim.data import images, scenes
from vprim.data.sample import MazeGraph, Pool, Sample
from vprim.primitives import Point, format_points
from vprim.settings import Settings
from vprim.tasks.maze.carve import Algorithm, carve
from vprim.tasks.maze.draw import draw_maze
from vprim.tasks.maze.lattice import rectangular


class MazeOptions(Settings):
    rows: int = Field(4, ge=4, le=40)
    columns: int = Field(4, ge=4, le=40)
    cell_pixels: int = Field(42, ge=14, le=200)
    algorithms: tuple[Algorithm, ...] = Field(("dfs", "prim", "kruskal"), min_length=1)


@dataclass(frozen=True)
class Puzzle:
    image: bytes
    graph: MazeGraph
    start_name: str
    goal_name: str

    def points(self, cells: list[int]) -> str:
        return format_points(self.graph.centres[cell] for cell in cells)


def make_puzzle(rng: Random, options: MazeOptions, solvable: bool, pool: Pool) -> Puzzle:
    lattice = rectangular(options.rows, options.columns)
    passages, start, goal = carve(rng, lattice, rng.choice(options.algorithms), solvable, pool)
    start_colour, goal_colour = rng.sample(list(scenes.COLOURS), 2)
    markers = {start: (start_colour, "circle"), goal: (goal_colour, "square")}
    size = options.columns * options.cell_pixels, options.rows * options.cell_pixels
    pixels = draw_maze(rng, lattice, set(passages), markers, size, options.cell_pixels)
    centres = tuple(Point.from_pixels(x, y, 1, 1) for x, y in lattice.centres)
    graph = MazeGraph(centres=centres, passages=tuple(passages), start=start, goal=goal)
    return Puzzle(images.encode(pixels), graph, " ".join(markers[start]), " ".join(markers[goal]))


def graph_of(sample: Sample) -> MazeGraph:
    assert isinstance(sample.truth, MazeGraph)
    return sample.truth
