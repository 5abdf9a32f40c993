"""What a reply is worth: the rewards that all tasks share, and the numbers that the paper leaves open."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import NonNegativeFloat, PositiveFloat

from vprim.data.sample import Sample
from vprim.judges.endpoint import RULES, EndpointSettings
from vprim.primitives import Reply
from vprim.settings import Settings


class MazeWeights(Settings):
    progress: NonNegativeFloat = 0.2
    completeness: NonNegativeFloat = 0.2
    walls: NonNegativeFloat = 0.1
    path: NonNegativeFloat = 0.2
    answer: PositiveFloat = 0.3


class TracingRewards(Settings):
    """Distances are on the 0..999 grid."""

    trajectory: NonNegativeFloat = 0.5
    endpoints: NonNegativeFloat = 0.2
    answer: PositiveFloat = 0.3
    jump_penalty: NonNegativeFloat = 0.2
    trajectory_tolerance: PositiveFloat = 50.0
    """The mean distance at which a direction of the trajectory score reaches zero."""
    endpoint_tolerance: PositiveFloat = 50.0
    longest_jump: PositiveFloat = 50.0
    """From the trajectory's last point to the end that the reply names."""


class RewardSettings(Settings):
    format: NonNegativeFloat = 0.2
    quality: NonNegativeFloat = 0.2
    accuracy: NonNegativeFloat = 1.0
    counting_alpha: PositiveFloat = 0.7
    counting_beta: PositiveFloat = 3.0
    maze: MazeWeights = MazeWeights()
    tracing: TracingRewards = TracingRewards()
    judge: EndpointSettings | None = None
    """Judges quality and spatial answers. Without one, rules do."""


@dataclass(frozen=True)
class Accuracy:
    correct: bool
    reward: float
    parts: dict[str, float]
    """What the reward is made of, each from 0 to 1."""
    tallies: dict[str, tuple[int, int]] = field(default_factory=dict)
    """Numerators and denominators that evaluation sums over a benchmark. They earn no reward."""
    judge: str = RULES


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
    quality_judge: str = RULES
    accuracy_judge: str = RULES

    @property
    def weakest(self) -> float:
        """The lowest of format, quality and every part: 1 for a faultless reply."""
        return min(self.format, self.quality, *self.parts.values())


def weighted_mean(parts: Mapping[str, float], weights: Settings) -> float:
    """Each part's weight is the setting of its name."""
    weight: dict[str, float] = vars(weights)
    return sum(weight[name] * value for name, value in parts.items()) / sum(weight[name] for name in parts)


def format_reward(sample: Sample, reply: Reply) -> float:
    """0 without the structure that the prompt asks for; else the share of sound markers times that of new boxes."""
    if reply.thought != sample.think or not reply.response.text.strip():
        return 0.0
    if reply.answer is None and (reply.answers or "\\boxed" in sample.prompt):
        return 0.0
    pointing = reply.thinking if sample.think else reply.response
    groups = {"box": len(pointing.box_groups), "point": len(pointing.point_groups), None: 1}[sample.primitive]
    if not groups:
        return 0.0
    # A response may show again what the thinking found, so each is checked by itself.
    novelty = min(
        len(set(boxes)) / len(boxes) if boxes else 1.0 for boxes in (reply.thinking.boxes, reply.response.boxes)
    )
    return novelty * groups / (groups + reply.thinking.malformed + reply.response.malformed)
