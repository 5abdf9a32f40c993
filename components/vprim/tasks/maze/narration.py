"""A depth-first search put into words: the question, the thinking and the response."""

import math
from collections.abc import Iterator
from itertools import pairwise
from random import Random
from typing import NamedTuple

from vprim.data.sample import MazeGraph
from vprim.primitives import format_answer
from vprim.tasks.maze.graph import Neighbours, distances_from, explore, neighbours_of, path_to_origin
from vprim.tasks.maze.puzzle import Puzzle
from vprim.tasks.words import listed

_TERSE_PROMPTS = ("Is there a way from the {} to the {}?", "Can the {} reach the {}?")
_FOUND, _EXHAUSTED = " Found", " Exhausted"
_PROMPTS = (
    "Is there a way through the maze from the {} to the {}?",
    "Starting at the {}, can you reach the {} without crossing a wall?",
    "Decide whether the passages of this maze connect the {} with the {}.",
)
_INSTRUCTION = "\nIf so, give the path as points. End with \\boxed{True} or \\boxed{False}."
_DIRECTIONS = ("right", "lower right", "down", "lower left", "left", "upper left", "up", "upper right")


class _Voice(NamedTuple):
    """Each step is one sentence, made of a move and what it leads to."""

    opening: str
    step: str
    move: str
    back: str
    fork: str
    dead_end: str
    arrival: str
    found: str
    exhausted: str


_VOICES = (
    _Voice(
        "I will search depth first. The {start} is at {here} and the {goal} is at {there}.",
        "Step {number}: {text}.",
        "I head {direction} along {walk}",
        "I go back to the fork at {here} and take the {direction} branch along {walk}",
        " and come to a fork with {count} ways on: {ways}",
        ", which is a dead end",
        " and arrive at the {goal}",
        "Without the dead ends, the route is {walk}. The maze is solvable.",
        "Every branch that can be reached ends at a wall, and none holds the {goal}. The maze is unsolvable.",
    ),
    _Voice(
        "First the two markers: the {start} sits at {here}, the {goal} at {there}. Now I try one corridor at a time.",
        "{number}. {text}.",
        "Going {direction}: {walk}",
        "Backtracking to {here}, then going {direction}: {walk}",
        "; here the corridor splits {count} ways ({ways})",
        "; walls close this corridor off",
        "; this is the {goal}",
        "Keeping only the moves that led somewhere gives {walk}. So a path exists.",
        "No untried corridor is left, and I never met the {goal}. So no path exists.",
    ),
    _Voice(
        "Start: the {start}, {here}. Destination: the {goal}, {there}. I explore, and retreat whenever I am stuck.",
        "Move {number}: {text}.",
        "the {direction} side is open, so I follow {walk}",
        "retreating to the junction at {here}, I try its {direction} side and follow {walk}",
        " to a junction, where {ways} are open",
        " until I am stuck",
        " right up to the {goal}",
        "The way from start to destination is {walk}. The two are connected.",
        "I have now been everywhere that the start leads to, without finding the {goal}. The two are not connected.",
    ),
)
_CONCLUSIONS = {
    True: (_FOUND, " is solvable.", " a path exists.", " are connected."),
    False: (_EXHAUSTED, " is unsolvable.", " no path exists.", " are not connected."),
}


def conclusion(thinking: str) -> bool | None:
    """Whether the thinking ends by saying that there is a way, or that there is none."""
    return next((verdict for verdict, ends in _CONCLUSIONS.items() if thinking.rstrip().endswith(ends)), None)


def _path(graph: MazeGraph, neighbours: Neighbours) -> list[int]:
    distances = distances_from(graph.goal, neighbours)
    return path_to_origin(graph.start, distances, neighbours) if graph.start in distances else []


def terse(rng: Random, puzzle: Puzzle) -> tuple[str, str, str]:
    graph, neighbours = puzzle.graph, neighbours_of(puzzle.graph.passages)
    path = _path(graph, neighbours)
    search = " Back".join(map(puzzle.points, explore(graph.start, graph.goal, neighbours)))
    return (
        rng.choice(_TERSE_PROMPTS).format(puzzle.start_name, puzzle.goal_name),
        f"Goal{puzzle.points([graph.goal])} Explore{search}{_FOUND if path else _EXHAUSTED}",
        (f"Path{puzzle.points(path)}" if path else "") + format_answer(str(bool(path))),
    )


def _direction(graph: MazeGraph, cell: int, other: int) -> str:
    (x, y), (other_x, other_y) = graph.centres[cell], graph.centres[other]
    return _DIRECTIONS[round(math.atan2(other_y - y, (other_x - x) * graph.aspect) / math.tau * 8) % 8]


def _steps(puzzle: Puzzle, neighbours: Neighbours, voice: _Voice) -> Iterator[str]:
    """One for each corridor, from a fork to the next fork or its end."""
    graph = puzzle.graph
    for number, run in enumerate(explore(graph.start, graph.goal, neighbours)):
        forks = [place for place in range(1, len(run) - 1) if len(neighbours[run[place]]) > 2]
        for first, last in pairwise([0, *forks, len(run) - 1]):
            move = (voice.back if number and not first else voice.move).format(
                here=puzzle.points([run[first]]),
                direction=_direction(graph, run[first], run[first + 1]),
                walk=puzzle.points(run[first : last + 1]),
            )
            if last < len(run) - 1:
                ways = [_direction(graph, run[last], cell) for cell in neighbours[run[last]] if cell != run[last - 1]]
                yield move + voice.fork.format(count=len(ways), ways=listed(ways))
            else:
                yield move + (voice.arrival if run[last] == graph.goal else voice.dead_end).format(
                    goal=puzzle.goal_name
                )


def full(rng: Random, puzzle: Puzzle) -> tuple[str, str, str]:
    graph, neighbours, voice = puzzle.graph, neighbours_of(puzzle.graph.passages), rng.choice(_VOICES)
    start, goal, path = puzzle.start_name, puzzle.goal_name, _path(graph, neighbours)
    lines = [
        voice.opening.format(
            start=start, goal=goal, here=puzzle.points([graph.start]), there=puzzle.points([graph.goal])
        ),
        *(voice.step.format(number=n, text=text) for n, text in enumerate(_steps(puzzle, neighbours, voice), 1)),
        voice.found.format(walk=puzzle.points(path)) if path else voice.exhausted.format(goal=goal),
    ]
    verdict = (
        f"The {goal} can be reached along {puzzle.points(path)}."
        if path
        else f"Walls cut the {start} off from the {goal}."
    )
    prompt = rng.choice(_PROMPTS).format(start, goal) + _INSTRUCTION
    return prompt, "\n".join(lines), f"{verdict}\n{format_answer(str(bool(path)))}"
