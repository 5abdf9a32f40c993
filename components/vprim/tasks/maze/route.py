"""Points as a trajectory (section 2.3.4): following a passage to its end, with no search and no verdict."""

from random import Random

from vprim.data.sample import Sample
from vprim.primitives import Reply
from vprim.tasks.maze.graph import explore, neighbours_of
from vprim.tasks.maze.puzzle import MazeTask, graph_of, make_puzzle
from vprim.tasks.maze.replay import Replay
from vprim.tasks.rewards import Accuracy, RewardSettings


class Route(MazeTask):
    name = "route"

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        puzzle = make_puzzle(rng, self.options, index % 2 == 0, self.pool)
        graph = puzzle.graph
        return Sample(
            id=identifier,
            task=self.name,
            images=(puzzle.image,),
            prompt=f"Walk from the {puzzle.start_name} to a dead end.",
            primitive=self.primitive,
            response=puzzle.points(explore(graph.start, None, neighbours_of(graph.passages))[0]),
            truth=graph,
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        replay = Replay(graph_of(sample))
        cells = replay.cells(reply.response.points)
        arrives = len(cells) > 1 and replay.is_walk_from_start(cells) and len(replay.neighbours[cells[-1]]) == 1
        correct = arrives and len(set(cells)) == len(cells)
        return Accuracy(correct, float(correct), {"route": float(correct)})
