"""Maze navigation (section 2.4.3): a depth-first search in points, then the verdict and the path."""

from random import Random

from vprim.data.sample import Sample
from vprim.primitives import Reply, format_answer
from vprim.tasks.maze.graph import distances_from, explore, neighbours_of, path_to_origin
from vprim.tasks.maze.puzzle import MazeOptions, graph_of, make_puzzle
from vprim.tasks.maze.replay import Replay
from vprim.tasks.rewards import Accuracy, RewardSettings
from vprim.tasks.task import Task

_PROMPTS = ("Is there a way from the {} to the {}?", "Can the {} reach the {}?")
_FOUND, _EXHAUSTED = " Found", " Exhausted"


def _verdict(reply: Reply) -> bool | None:
    return {"true": True, "false": False}.get((reply.answer or "").lower())


class MazeNavigation(Task[MazeOptions]):
    name = "maze"
    Options = MazeOptions
    primitive = "point"

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        solvable = index % 2 == 0
        puzzle = make_puzzle(rng, self.options, solvable, self.pool)
        start, goal, neighbours = puzzle.graph.start, puzzle.graph.goal, neighbours_of(puzzle.graph.passages)
        search = " Back".join(map(puzzle.points, explore(start, goal, neighbours)))
        response = format_answer(str(solvable))
        if solvable:
            path = path_to_origin(start, distances_from(goal, neighbours), neighbours)
            response = f"Path{puzzle.points(path)}{response}"
        return Sample(
            id=identifier,
            task=self.name,
            images=(puzzle.image,),
            prompt=rng.choice(_PROMPTS).format(puzzle.start_name, puzzle.goal_name),
            primitive=self.primitive,
            think=True,
            thinking=f"Goal{puzzle.points([goal])} Explore{search}{_FOUND if solvable else _EXHAUSTED}",
            response=response,
            answer=str(solvable),
            truth=puzzle.graph,
            difficulty=f"{self.options.rows}x{self.options.columns}",
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        """The five parts of section 2.5.2. Which of them apply depends on the maze, never on the reply."""
        graph = graph_of(sample)
        replay = Replay(graph)
        search = replay.exploration(reply.thinking.point_groups)
        solvable = graph.goal in replay.reachable
        parts = {
            "progress": 1.0,
            "completeness": 1.0,
            "walls": max(0.0, 1 - search.violations / len(graph.passages)),
            "path": 1.0,
            "answer": float(_verdict(reply) == solvable),
        }
        if solvable:
            to_goal = distances_from(graph.goal, replay.neighbours)
            parts["progress"] = 1 - min(to_goal[cell] for cell in search.explored) / to_goal[graph.start]
            path = replay.cells(reply.response.points)
            parts["path"] = float(bool(parts["answer"]) and replay.is_walk_from_start(path) and path[-1] == graph.goal)
        else:
            parts["completeness"] = len(search.explored) / len(replay.reachable)
        weights = vars(rewards.maze)
        reward = sum(weights[name] * value for name, value in parts.items()) / sum(weights.values())
        tallies = {"valid_path": (int(parts["path"]), 1)} if solvable else {}
        return Accuracy(bool(parts["answer"]), reward, parts, tallies)

    @classmethod
    def _inconsistency(cls, sample: Sample, reply: Reply) -> str | None:
        verdict, thinking = _verdict(reply), reply.thinking.text.rstrip()
        if verdict is not None and thinking.endswith(_EXHAUSTED if verdict else _FOUND):
            return "Its answer is the opposite of what its search concluded."
        if verdict is not None and verdict != bool(reply.response.points):
            return "It claims a way and draws none." if verdict else "It draws a way and denies that there is one."
        return None

    @classmethod
    def _matches_labels(cls, sample: Sample, reply: Reply) -> bool:
        return set(reply.thinking.points + reply.response.points) <= set(graph_of(sample).centres)
