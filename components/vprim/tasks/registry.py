"""Tasks by name: the built-in ones, and those that installed packages add."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from vprim.data.sample import Sample
from vprim.errors import VprimError
from vprim.judges.endpoint import concurrently
from vprim.tasks.counting.counting import Counting
from vprim.tasks.general import General
from vprim.tasks.grounding import Grounding
from vprim.tasks.inventory import TakingInventory
from vprim.tasks.maze.navigation import MazeNavigation
from vprim.tasks.maze.route import Route
from vprim.tasks.question import Question
from vprim.tasks.rewards import RewardSettings, Score
from vprim.tasks.spatial.reasoning import SpatialReasoning
from vprim.tasks.task import Task
from vprim.tasks.tracing.following import PathTracing

BUILT_IN: tuple[type[Task[Any]], ...] = (
    Counting,
    General,
    Grounding,
    MazeNavigation,
    PathTracing,
    Question,
    Route,
    SpatialReasoning,
    TakingInventory,
)


def plugins() -> EntryPoints:
    return entry_points(group="vprim.tasks")


@cache
def _tasks() -> dict[str, type[Task[Any]]]:
    return {task.name: task for task in (*BUILT_IN, *(plugin.load() for plugin in plugins()))}


def task_named(name: str) -> type[Task[Any]]:
    if name not in _tasks():
        raise VprimError(f"There is no task {name!r}. The tasks are: {', '.join(sorted(_tasks()))}.")
    return _tasks()[name]


def score(sample: Sample, text: str, rewards: RewardSettings) -> Score:
    return task_named(sample.task).score(sample, text, rewards)


def score_all(replies: Sequence[tuple[Sample, str]], rewards: RewardSettings) -> list[Score]:
    """In order. An endpoint judge is asked about many at once."""
    return concurrently(lambda pair: score(*pair, rewards), replies, rewards.judge)
