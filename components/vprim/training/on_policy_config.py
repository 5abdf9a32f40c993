"""Settings of the objectives that sample. Kept apart, so that a change to a reward does not pretrain again."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from vprim.primitives import Primitive
from vprim.tasks.rewards import RewardSettings
from vprim.training.config import TrainSettings


class GrpoSettings(TrainSettings):
    group_size: int = Field(8, ge=2)
    clip: PositiveFloat = 0.2
    kl_weight: NonNegativeFloat = 0.001
    rewards: RewardSettings = RewardSettings()


class DistillationSettings(TrainSettings):
    teacher_weights: dict[Primitive, PositiveFloat] | None = None
    """Equation 2's weights, the same for every prompt. Without them, a prompt is taught by its own family's expert."""
