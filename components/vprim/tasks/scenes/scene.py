"""A picture with its scene graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from vprim.data.sample import Provenance
from vprim.primitives import Box
from vprim.tasks.words import is_plural, plural

_COLOURS = "gray red blue green brown purple cyan yellow white black orange pink silver gold tan beige"
_MATERIALS = "rubber metal wood plastic glass stone brick concrete leather"
FAMILIES = {"size": ("small", "large"), "color": tuple(_COLOURS.split()), "material": tuple(_MATERIALS.split())}
"""Attributes that exclude each other. A thing is known not to be red only if it is labelled with another colour."""
SIDES = {"left": "to the left of", "right": "to the right of", "front": "in front of", "behind": "behind"}
OPPOSITES = {"left": "right", "right": "left", "front": "behind", "behind": "front"}
_UNCOUNTABLE = (
    "air background ceiling dirt field floor food grass ground hair ice land ocean paint pavement road room sand "
    "sauce sidewalk sky smoke snow street wall water"
)


@dataclass(frozen=True)
class Thing:
    noun: str
    attributes: tuple[str, ...]
    box: Box

    @property
    def name(self) -> str:
        return " ".join((*self.attributes[:3], self.noun))

    @property
    def countable(self) -> bool:
        """Scene graphs also box stuff, such as sky, and whole groups, such as "doors"."""
        return self.noun not in _UNCOUNTABLE.split() and not is_plural(self.noun)

    def value(self, family: str) -> str | None:
        """Its shape, size, color or material, if it is labelled with exactly one."""
        if family == "shape":
            return self.noun
        values = [attribute for attribute in self.attributes if attribute in FAMILIES[family]]
        return values[0] if len(values) == 1 else None


@dataclass(frozen=True)
class Scene:
    image: bytes
    things: tuple[Thing, ...]
    sides: Mapping[str, Sequence[Sequence[int]]]
    """`sides["left"][n]` are the things that are plainly to the left of thing `n`."""
    provenance: Provenance
    interactions: tuple[tuple[int, str, int], ...] = ()
    """Other relations, as subject, relation and object: a dog, "sitting on", a chair."""

    def boxes(self, numbers: Iterable[int]) -> tuple[Box, ...]:
        return tuple(sorted({self.things[number].box for number in numbers}))

    def called(self, noun: str) -> list[int]:
        return [number for number, thing in enumerate(self.things) if thing.noun == noun]

    def is_whole(self, number: int) -> bool:
        """Whether all things of its kind are boxed one by one."""
        thing = self.things[number]
        return thing.countable and all(other.noun != plural(thing.noun) for other in self.things)

    def reference(self, number: int) -> str | None:
        """The shortest phrase that can mean no other thing."""
        if not self.is_whole(number):
            return None
        thing, words = self.things[number], []
        rivals = [self.things[other] for other in self.called(thing.noun) if other != number]
        for family in FAMILIES:
            value = thing.value(family)
            remaining = [rival for rival in rivals if rival.value(family) in (value, None)]
            if value and len(remaining) < len(rivals):
                rivals = remaining
                words.append(value)
        return None if rivals else " ".join((*words, thing.noun))
