"""The one record that every stage reads and writes."""

import zlib
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from vprim.primitives import Box, PixelBox, Point, Primitive, format_reply

Pool = Literal["train", "rl", "eval"]
"""Pools share no picture and no wall layout. Pretraining and cold-start samples both come from `train`."""
_POOLS: tuple[Pool, ...] = ("eval", "rl", *("train",) * 6)


def pool_of(key: str, split: str | None = None) -> Pool:
    """The pool of a picture or a wall layout. What its source holds out stays held out."""
    return "eval" if split in ("val", "test") else _POOLS[zlib.crc32(key.encode()) % len(_POOLS)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class LabelledObject(Record):
    label: str
    box: PixelBox
    """Left, top, right and bottom, in pixels of the upright picture. A labelled point has no extent."""
    ignore: bool = False
    """A crowd or ignore region: not one object, and it makes its class uncountable in this picture."""

    @property
    def is_point(self) -> bool:
        return self.box[:2] == self.box[2:]


class Labels(Record):
    """Everything that is labelled in a picture, before any question is asked about it."""

    kind: Literal["labels"] = "labels"
    width: int
    height: int
    objects: tuple[LabelledObject, ...]
    incomplete: tuple[str, ...] = ()
    """Classes whose objects are not all labelled: they yield neither counts nor "there is none"."""
    exhaustive: bool = True
    """Every class of its source was looked for, so one without an object here is absent."""


class Targets(Record):
    """The objects that a grounding or counting question asks for, left to right."""

    kind: Literal["targets"] = "targets"
    label: str
    boxes: tuple[Box, ...]
    others: tuple[Box, ...] = ()
    """What a scan also looks at and does not count: hard negatives, and the object that a relation refers to."""


class MazeGraph(Record):
    """A maze of any topology: cells are numbered, and a passage joins two cells with no wall between them."""

    kind: Literal["maze"] = "maze"
    centres: tuple[Point, ...]
    passages: tuple[tuple[int, int], ...]
    start: int
    goal: int
    aspect: float = 1.0
    """The picture's width over its height."""


class Line(Record):
    """The line to trace, from the centre of its start marker to the centre of its end marker."""

    kind: Literal["line"] = "line"
    waypoints: tuple[Point, ...]
    ends: dict[str, Point]
    """Every end marker in the picture, by its label."""


class Evidence(Record):
    """What the answer to a question about a scene rests on."""

    kind: Literal["evidence"] = "evidence"
    boxes: tuple[Box, ...]
    """The objects that the reference reasoning points at."""
    scene: tuple[Box, ...]
    """Every labelled object."""
    choices: tuple[str, ...] = ()
    """The options A, B, ... of a multiple-choice question."""


class Inventory(Record):
    """Everything in a picture, each with its name."""

    kind: Literal["inventory"] = "inventory"
    things: tuple[tuple[str, Box], ...]


Truth = Annotated[Labels | Targets | MazeGraph | Line | Evidence | Inventory, Field(discriminator="kind")]


class Provenance(Record):
    source: str = "generated"
    item: str = ""
    """The picture's path inside its source."""
    split: Literal["train", "val", "test"] | None = None
    """As the source declares it."""
    license: str | None = None
    writer: str | None = None
    """The model that wrote the question and the reply, if templates did not."""


class Turn(Record):
    role: Literal["system", "user", "assistant"]
    text: str


class Sample(Record):
    id: str
    task: str
    """`detection` for a labelled picture that has no question yet."""
    images: tuple[bytes, ...] = ()
    """Encoded picture files."""
    history: tuple[Turn, ...] = ()
    """The turns of a chat before `prompt`. The pictures belong to the first user turn, here or else the prompt."""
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
