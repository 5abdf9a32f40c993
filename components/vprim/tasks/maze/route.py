"""Points as a trajectory (section 2.3.4): following a passage until it ends or meets a marker, with no search."""

from random import Random

from vprim.data.sample import Sample
from vprim.primitives import Reply
from vprim.tasks.maze.graph import explore, neighbours_of
from vprim.tasks.maze.puzzle import MazeTask, graph_of, make_puzzle
from vprim.tasks.maze.replay import Replay
from vprim.tasks.rewards import Accuracy, RewardSettings

# Stopping at the goal is the last thing that a tiny model learns from whole searches, so most walks here meet it.
_MAZES_TRIED = 4


class Route(MazeTask):
    name = "route"

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        for _ in range(_MAZES_TRIED):
            puzzle = make_puzzle(rng, self.options, True, self.pool)
            graph = puzzle.graph
            walk = explore(graph.start, graph.goal, neighbours_of(graph.passages))[0]
            if walk[-1] == graph.goal:
                break
        return Sample(
            id=identifier,
            task=self.name,
            images=(puzzle.image,),
            prompt=f"Walk from the {puzzle.start_name} to the {puzzle.goal_name} or a dead end.",
            primitive=self.primitive,
            response=puzzle.points(walk),
            truth=graph,
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        replay, goal = Replay(graph_of(sample)), graph_of(sample).goal
        cells = replay.cells(reply.response.points)
        walks = len(cells) > 1 and replay.is_walk_from_start(cells) and len(set(cells)) == len(cells)
        correct = walks and goal not in cells[:-1] and (cells[-1] == goal or len(replay.neighbours[cells[-1]]) == 1)
        return Accuracy(correct, float(correct), {"route": float(correct)})
