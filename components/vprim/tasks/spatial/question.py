"""A question about a scene with its worked answer, and the pointing that every such answer does."""

from collections.abc import Iterable
from dataclasses import dataclass

from vprim.primitives import format_boxes
from vprim.tasks.scenes.scene import Scene
from vprim.tasks.words import listed

REFUSAL = "none"


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    plan: str
    reasoning: tuple[str, ...]
    evidence: tuple[int, ...]
    hops: int
    alternatives: tuple[str, ...] = ()
    """Answers of the same kind, from which wrong choices are drawn."""
    missing: str = ""
    """What a refusal says is not there."""


class Pointer:
    """Boxes each thing the first time that it is named, since a repeated box costs format reward."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.pointed: list[int] = []

    def __call__(self, numbers: Iterable[int]) -> str:
        names = []
        for number in sorted(numbers, key=lambda number: self.scene.things[number].box):
            thing, known = self.scene.things[number], number in self.pointed
            names.append(f"the {thing.name if known else format_boxes(thing.name, [thing.box])}")
            self.pointed += [] if known else [number]
        return listed(names) or "nothing"
