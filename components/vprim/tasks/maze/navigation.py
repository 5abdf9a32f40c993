"""Maze navigation (section 2.4.3): a depth-first search in points, then the verdict and the path."""

from random import Random

from vprim.data.sample import Sample
from vprim.primitives import Reply
from vprim.tasks.maze import narration
from vprim.tasks.maze.graph import distances_from
from vprim.tasks.maze.puzzle import MazeTask, graph_of, make_puzzle
from vprim.tasks.maze.replay import Replay
from vprim.tasks.rewards import Accuracy, RewardSettings, weighted_mean


def _verdict(reply: Reply) -> bool | None:
    return {"true": True, "false": False}.get((reply.answer or "").lower())


class MazeNavigation(MazeTask):
    name = "maze"

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        solvable = index % 2 == 0
        puzzle = make_puzzle(rng, self.options, solvable, self.pool)
        narrate = narration.terse if self.options.wording == "terse" else narration.full
        words = narrate(rng, puzzle)
        return self._reasoned(
            identifier, puzzle.image, words, answer=str(solvable), truth=puzzle.graph, difficulty=puzzle.difficulty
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
        tallies = {"valid_path": (int(parts["path"]), 1)} if solvable else {}
        return Accuracy(bool(parts["answer"]), weighted_mean(parts, rewards.maze), parts, tallies)

    @classmethod
    def _inconsistency(cls, sample: Sample, reply: Reply) -> str | None:
        verdict = _verdict(reply)
        if verdict is not None and narration.conclusion(reply.thinking.text) == (not verdict):
            return "Its answer is the opposite of what its search concluded."
        if verdict is not None and verdict != bool(reply.response.points):
            return "It claims a way and draws none." if verdict else "It draws a way and denies that there is one."
        return None

    @classmethod
    def _matches_labels(cls, sample: Sample, reply: Reply) -> bool:
        return set(reply.thinking.points + reply.response.points) <= set(graph_of(sample).centres)
