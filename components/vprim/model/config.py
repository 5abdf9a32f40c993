"""A model's sizes, and how prompts are laid out for it. Loads without torch."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from vprim.settings import Settings

PATCH = 14
"""Pixels on a side of a patch."""
MERGE = 3
"""Patches on a side of the square that becomes one token."""
NORM_EPS = 1e-6
_MXFP4_BLOCK = 32

LayerKind = Literal["window", "csa", "hca"]
Precision = Literal["auto", "bf16", "fp32"]


class TowerConfig(Settings):
    layers: PositiveInt = 1
    width: PositiveInt = 64
    heads: PositiveInt = 2
    mlp_width: PositiveInt = 128

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (4 * self.heads):
            raise ValueError("width must be a multiple of 4 x heads")
        return self


class DecoderConfig(Settings):
    layers: tuple[LayerKind, ...] = Field(("window", "csa", "hca", "csa"), min_length=1)
    width: int = Field(128, gt=0, multiple_of=_MXFP4_BLOCK)
    heads: PositiveInt = 4
    head_width: PositiveInt = 48
    rope_width: int = Field(16, gt=0, multiple_of=2)
    """The last channels of a head, which carry its position."""
    query_rank: PositiveInt = 96
    output_groups: PositiveInt = 2
    output_rank: PositiveInt = 64
    window: PositiveInt = 128
    csa_group: PositiveInt = 4
    hca_group: PositiveInt = 32
    index_heads: PositiveInt = 4
    index_width: int = Field(32, gt=0, multiple_of=_MXFP4_BLOCK)
    index_top_k: PositiveInt = 512
    window_rope_theta: PositiveFloat = 10_000
    compressed_rope_theta: PositiveFloat = 160_000
    experts: PositiveInt = 4
    active_experts: PositiveInt = 2
    expert_width: int = Field(64, gt=0, multiple_of=_MXFP4_BLOCK)
    hash_layers: NonNegativeInt = 1
    """The first layers, in which a text token's id chooses its experts."""
    streams: PositiveInt = 4
    sinkhorn_rounds: PositiveInt = 20

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.active_experts > self.experts:
            raise ValueError("active_experts exceeds experts")
        if self.rope_width > min(self.head_width, self.index_width):
            raise ValueError("rope_width exceeds head_width or index_width")
        if self.heads % self.output_groups:
            raise ValueError("heads must be a multiple of output_groups")
        return self


class ModelConfig(Settings):
    tower: TowerConfig = TowerConfig()
    decoder: DecoderConfig = DecoderConfig()
    coordinate_features: bool = True
    """Beyond the paper: picture tokens carry Fourier features of their place, and number tokens start as features of
    their value. A model of a few million parameters needs this to learn coordinates in minutes."""


class ChatFormat(Settings):
    trigger: str = "Point as you think."
    """Put before a question to ask for thinking with visual primitives."""
    question_first: bool = True
    """The question comes before the picture, so that picture tokens can look for what it names."""
    max_picture_tokens: PositiveInt = 16
    """Larger pictures are scaled down to this many merged tokens, keeping about their aspect ratio."""
    min_picture_tokens: PositiveInt = 1
