"""The one record that every stage reads and writes."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from vprim.primitives import Box, PixelBox, Point, Primitive, format_reply

Pool = Literal["train", "rl", "eval"]
"""Pools share no picture and no wall layout. Pretraining and cold-start samples both come from `train`."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class LabelledObject(Record):
    label: str
    box: PixelBox
    """Left, top, right and bottom, in pixels of the upright picture."""
    ignore: bool = False
    """A crowd or ignore region: not one object, and it makes its class uncountable in this picture."""


class Labels(Record):
    """Everything that is labelled in a picture, before any question is asked about it."""

    kind: Literal["labels"] = "labels"
    width: int
    height: int
    objects: tuple[LabelledObject, ...]
    incomplete: tuple[str, ...] = ()
    """Classes whose objects are not all labelled: they yield neither counts nor "there is none"."""


class Targets(Record):
    """The objects that a grounding or counting question asks for, left to right."""

    kind: Literal["targets"] = "targets"
    label: str
    boxes: tuple[Box, ...]


class MazeGraph(Record):
    """A maze of any topology: cells are numbered, and a passage joins two cells with no wall between them."""

    kind: Literal["maze"] = "maze"
    centres: tuple[Point, ...]
    passages: tuple[tuple[int, int], ...]
    start: int
    goal: int


Truth = Annotated[Labels | Targets | MazeGraph, Field(discriminator="kind")]


class Provenance(Record):
    source: str = "generated"
    item: str = ""
    """The picture's path inside its source."""
    split: Literal["train", "val", "test"] | None = None
    """As the source declares it."""
    license: str | None = None


class Sample(Record):
    id: str
    task: str
    """`detection` for a labelled picture that has no question yet."""
    images: tuple[bytes, ...] = ()
    """Encoded picture files."""
    prompt: str = ""
    primitive: Primitive | None = None
    """What the reply points with, which decides the specialist that learns it."""
    think: bool = False
    """The prompt asks for thinking with visual primitives."""
    thinking: str | None = None
    response: str | None = None
    answer: str | None = None
    truth: Truth | None = None
    difficulty: str | None = None
    provenance: Provenance = Provenance()

    @property
    def reply(self) -> str:
        """The reference reply."""
        return format_reply(self.thinking, self.response or "")
