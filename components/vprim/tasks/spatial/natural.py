"""Questions about relations in a photo's scene graph. Every "the" fits one thing only."""

from random import Random

from vprim.tasks.scenes.scene import FAMILIES, OPPOSITES, SIDES, Scene
from vprim.tasks.spatial.question import REFUSAL, Pointer, Question

_ASKED_FAMILIES = ("color", "material")
_SIDES = ("left", "right")


def _side(rng: Random, scene: Scene, truth: bool | None) -> Question | None:
    thing, anchor = rng.randrange(len(scene.things)), rng.randrange(len(scene.things))
    name, anchor_name, point = scene.reference(thing), scene.reference(anchor), Pointer(scene)
    side = next((side for side in _SIDES if thing in scene.sides[side][anchor]), None)
    if not (name and anchor_name and side):
        return None
    text, answer = f"Is the {name} to the left or to the right of the {anchor_name}?", side
    if truth is not None:
        text, answer = (
            f"Is the {name} {SIDES[side if truth else OPPOSITES[side]]} the {anchor_name}?",
            "yes" if truth else "no",
        )
    reasoning = (
        f"I find {point([thing])} and {point([anchor])}.",
        f"The first box lies wholly {SIDES[side]} the second.",
    )
    plan = f"I need to find the {name} and the {anchor_name}, and compare where they are."
    return Question(text, answer, plan, reasoning, (thing, anchor), 1, _SIDES if truth is None else ())


def _interaction(rng: Random, scene: Scene) -> Question | None:
    if not scene.interactions:
        return None
    subject, relation, target = rng.choice(scene.interactions)
    name, point, nouns = scene.reference(subject), Pointer(scene), [thing.noun for thing in scene.things]
    if not name or [link[:2] for link in scene.interactions].count((subject, relation)) > 1:
        return None
    related = {nouns[link[2]] for link in scene.interactions if link[0] == subject}
    reasoning = (f"I find {point([subject])}.", f"It is {relation} {point([target])}.")
    plan = f"I need to find the {name} and see what it is {relation}."
    others = tuple(sorted(set(nouns) - related - {nouns[subject]}))
    return Question(f"What is the {name} {relation}?", nouns[target], plan, reasoning, (subject, target), 1, others)


def _attribute(rng: Random, scene: Scene, absent: bool) -> Question | None:
    """Of the one thing of a kind on one side of another. To be absent, all of its kind are on the other side."""
    anchor, side, family = rng.randrange(len(scene.things)), rng.choice(_SIDES), rng.choice(_ASKED_FAMILIES)
    example, point = rng.randrange(len(scene.things)), Pointer(scene)
    noun, anchor_name = scene.things[example].noun, scene.reference(anchor)
    kind = scene.called(noun)
    there = [number for number in kind if number not in scene.sides[OPPOSITES[side]][anchor]]
    if not anchor_name or not scene.is_whole(example) or there != ([] if absent else [example]):
        return None
    value = scene.things[example].value(family)
    if not value or not (absent or example in scene.sides[side][anchor]):
        return None
    wanted = f"{noun} {SIDES[side]} the {anchor_name}"
    reasoning = (
        f"I find {point([anchor])}.",
        f"Looking for the {noun}, I check {point(kind)}.",
        f"{SIDES[side].capitalize()} the {anchor_name}, that leaves {point(there)}.",
    )
    plan = f"I need to find the {anchor_name}, then the {noun} {SIDES[side]} it, and read off its {family}."
    text, answer = f"What is the {family} of the {wanted}?", REFUSAL if absent else value
    return Question(text, answer, plan, reasoning, (anchor, *kind), 1, FAMILIES[family], wanted if absent else "")


def ask(rng: Random, scene: Scene, truth: bool | None, absent: bool) -> Question | None:
    """A yes-or-no question with the answer `truth`, or with None an open one."""
    kind = rng.random()
    if truth is not None or (kind < 0.1 and not absent):
        return _side(rng, scene, truth)
    return _attribute(rng, scene, absent) if absent or kind < 0.8 else _interaction(rng, scene)
