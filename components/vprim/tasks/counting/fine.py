"""Fine-grained counting: which things of a kind have an attribute, or stand on one side of another thing?"""

from dataclasses import dataclass
from random import Random

from vprim.data.sample import Targets
from vprim.primitives import Primitive, format_objects
from vprim.tasks.scenes.scene import FAMILIES, OPPOSITES, SIDES, Scene
from vprim.tasks.words import plural, with_article

_EVERYTHING = "object"
_COMMON_VALUES = {"size": 2, "color": 8, "material": 2}
"""How many of a family's first values may be asked for in a scene that has none of them."""
_LEADS = ("Next is", "Then comes", "After that I see", "Further right is")


@dataclass(frozen=True)
class Query:
    noun: str
    candidates: tuple[int, ...]
    """Everything of that kind, left to right."""
    misses: dict[int, str]
    """The hard negatives, each with what it is instead."""
    attribute: str = ""
    side: str = ""
    """Such as "behind the red cube"."""
    anchor: int | None = None

    @property
    def wanted(self) -> str:
        return " ".join(filter(None, (self.attribute, plural(self.noun), self.side)))

    def targets(self, scene: Scene) -> Targets:
        others = [*self.misses, *([] if self.anchor is None else [self.anchor])]
        return Targets(
            label=" ".join(filter(None, (self.attribute, self.noun))),
            boxes=scene.boxes(number for number in self.candidates if number not in self.misses),
            others=scene.boxes(others),
        )


def kind_query(rng: Random, scene: Scene, complete: bool) -> Query | None:
    """All things of one kind. In a `complete` scene, where nothing is unlabelled, the kind may be "object"."""
    number = rng.randrange(len(scene.things))
    noun = _EVERYTHING if complete and rng.random() < 0.25 else scene.things[number].noun
    found = range(len(scene.things)) if noun == _EVERYTHING else scene.called(noun)
    return Query(noun, tuple(sorted(found, key=lambda n: scene.things[n].box)), {}) if scene.is_whole(number) else None


def by_attribute(rng: Random, scene: Scene, kind: Query) -> Query | None:
    family = rng.choice(list(FAMILIES))
    values = {number: scene.things[number].value(family) or "" for number in kind.candidates}
    if not all(values.values()):
        return None
    wanted = rng.choice([*values.values(), *FAMILIES[family][: _COMMON_VALUES[family]]])
    misses = {number: f"{value}, not {wanted}" for number, value in values.items() if value != wanted}
    return Query(kind.noun, kind.candidates, misses, attribute=wanted)


def by_side(rng: Random, scene: Scene, kind: Query) -> Query | None:
    anchor, side = rng.randrange(len(scene.things)), rng.choice(sorted(scene.sides))
    name, candidates = scene.reference(anchor), tuple(number for number in kind.candidates if number != anchor)
    there, opposite = scene.sides[side][anchor], scene.sides[OPPOSITES[side]][anchor]
    if not name or not candidates or any(number not in there and number not in opposite for number in candidates):
        return None
    misses = {number: f"{SIDES[OPPOSITES[side]]} the {name}" for number in candidates if number in opposite}
    return Query(kind.noun, candidates, misses, side=f"{SIDES[side]} the {name}", anchor=anchor)


def scan(rng: Random, scene: Scene, query: Query, primitive: Primitive, terse: bool) -> str:
    """Each candidate in turn, with its verdict and a running tally."""

    def pointed(number: int) -> str:
        thing = scene.things[number]
        marked = format_objects(primitive, thing.name, [thing.box])
        if terse:
            return marked
        named = with_article(thing.name)
        return named.removesuffix(thing.name) + marked if primitive == "box" else f"{named} at {marked}"

    lines, tally = [], 0
    if query.anchor is not None:
        lines.append(f"From{pointed(query.anchor)}" if terse else f"The reference is {pointed(query.anchor)}.")
    for place, number in enumerate(query.candidates):
        miss = query.misses.get(number)
        tally += not miss
        if terse:
            lines.append(f"{pointed(number)} {'skip' if miss else tally}")
        else:
            verdict = f"{miss}, so I exclude it" if miss else f"{query.attribute or query.side}, which makes {tally}"
            lines.append(f"{rng.choice(_LEADS) if place else 'Leftmost is'} {pointed(number)}; it is {verdict}.")
    return (" " if terse else "\n").join(lines)
