"""What a stage is given. Stages import torch only inside `run`, so that a cache hit needs none."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

from vprim.data.dataset import Dataset, datasets_in
from vprim.primitives import Primitive
from vprim.progress import Progress
from vprim.settings import Settings

SettingsT = TypeVar("SettingsT", bound=Settings, covariant=True)
Metrics = dict[str, float]

CHECKPOINTS = ("pretrain", "sft-box", "sft-point", "grpo-box", "grpo-point", "rft", "opd", "quantize")
"""The stages that make a model. The last one's is the result."""

Use = Literal["pretrain", "general", "cold_start", "rl", "eval"]
"""What synthesized samples are for. `general` ones are mixed into SFT, RFT and OPD."""


@dataclass(frozen=True)
class Job(Generic[SettingsT]):
    settings: SettingsT
    inputs: Mapping[str, Path]
    out: Path
    """Empty. What the stage writes here is stored when it returns."""
    scratch: Path
    """Kept when the stage is interrupted, for the next try with the same inputs and settings."""
    progress: Progress
    specialty: Primitive | None = None
    """For the stages that each specialist has one of."""

    def data(self, use: Use, primitive: Primitive | None = None) -> dict[str, Dataset]:
        """The synthesized sets for this use. Only those that point with `primitive`, if it is given."""
        folders = sorted((self.inputs["data"] / use).glob(primitive or "*"))
        return {name: dataset for folder in folders for name, dataset in datasets_in(folder).items()}
