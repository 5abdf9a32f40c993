"""What a reply is worth: the rewards that all tasks share, and the numbers that the paper leaves open."""

from dataclasses import dataclass, field

from pydantic import NonNegativeFloat, PositiveFloat

from vprim.data.sample import Sample
from vprim.primitives import Reply
from vprim.settings import Settings


class MazeWeights(Settings):
    progress: NonNegativeFloat = 0.2
    completeness: NonNegativeFloat = 0.2
    walls: NonNegativeFloat = 0.1
    path: NonNegativeFloat = 0.2
    answer: PositiveFloat = 0.3


class RewardSettings(Settings):
    format: NonNegativeFloat = 0.2
    quality: NonNegativeFloat = 0.2
    accuracy: NonNegativeFloat = 1.0
    counting_alpha: PositiveFloat = 0.7
    counting_beta: PositiveFloat = 3.0
    maze: MazeWeights = MazeWeights()


@dataclass(frozen=True)
class Accuracy:
    correct: bool
    reward: float
    parts: dict[str, float]
    """What the reward is made of, each from 0 to 1."""
    tallies: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Numerators and denominators that evaluation sums over a benchmark. They earn no reward."""


@dataclass(frozen=True)
class Score:
    correct: bool
    format: float
    quality: float
    quality_reason: str
    accuracy: float
    parts: dict[str, float]
    tallies: dict[str, tuple[int, int]]
    reward: float

    @property
    def weakest(self) -> float:
        """The lowest of format, quality and every part: 1 for a faultless reply."""
        return min(self.format, self.quality, *self.parts.values())


def format_reward(sample: Sample, reply: Reply) -> float:
    """0 without the structure that the prompt asks for; else the share of sound markers times that of new boxes."""
    if reply.thought != sample.think or not reply.response.text.strip():
        return 0.0
    if sample.think and reply.answer is None:
        return 0.0
    pointing = reply.thinking if sample.think else reply.response
    groups = {"box": len(pointing.box_groups), "point": len(pointing.point_groups), None: 1}[sample.primitive]
    if not groups:
        return 0.0
    boxes = pointing.boxes
    novelty = len(set(boxes)) / len(boxes) if boxes else 1.0
    return novelty * groups / (groups + reply.thinking.malformed + reply.response.malformed)
