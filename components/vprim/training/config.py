"""Settings of the training loop. Loads without torch."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from vprim.model.config import Precision
from vprim.settings import Settings, Share


class TrainSettings(Settings):
    steps: PositiveInt = 100
    batch_size: PositiveInt = 32
    """Samples in a step. In GRPO, prompts."""
    optimizer: Literal["muon", "adamw"] = "muon"
    """Muon trains the hidden matrices and leaves the rest to AdamW."""
    learning_rate: PositiveFloat = 1e-3
    head_rate_factor: PositiveFloat = 1.0
    """Times the learning rate, for the head."""
    small_weights_rate_factor: PositiveFloat = 1.0
    """Times the learning rate, for norms, biases, routers and mHC's mixing weights."""
    warmup: Share = 0.03
    decay: Share = 0.4
    """The last share of the steps, over which the learning rate falls to zero."""
    weight_decay: NonNegativeFloat = 0.1
    momentum: Share = 0.95
    newton_schulz_steps: PositiveInt = 10
    max_gradient_norm: PositiveFloat = 1.0
    precision: Precision = "auto"
    seed: int = 0
