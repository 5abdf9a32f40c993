"""Sorting the RL pool by how often a model is right, for `select` and `rft-data`."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field, PositiveFloat

from vprim.model.config import Precision
from vprim.primitives import Primitive
from vprim.settings import Settings
from vprim.stages.stage import Job
from vprim.stages.training import required_data
from vprim.tasks.rewards import RewardSettings

if TYPE_CHECKING:
    from vprim.rollout.scored import ScoredGroup


class BucketSettings(Settings):
    rollouts: int = Field(8, ge=2)
    """The paper's N."""
    temperature: PositiveFloat = 1.0
    precision: Precision = "auto"
    seed: int = 0


def sort_pool(
    job: Job[BucketSettings], model: Path, primitive: Primitive, rewards: RewardSettings, levels: Counter[str]
) -> Iterator["ScoredGroup"]:
    """Counts each prompt's level in `levels` as it goes."""
    from vprim.model.bundle import Bundle
    from vprim.rollout.sampler import LocalSampler
    from vprim.rollout.scored import roll_out

    settings, pool = job.settings, required_data(job, "rl", primitive)
    bundle, total = Bundle.load(model, settings.precision), sum(map(len, pool))
    levels.update(easy=0, normal=0, hard=0)
    for group in roll_out(
        LocalSampler(bundle), bundle.chat, chain(*pool), settings.rollouts, settings.temperature, settings.seed, rewards
    ):
        levels[group.level] += 1
        job.progress.advance(levels.total(), total)
        yield group
