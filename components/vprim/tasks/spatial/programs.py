"""Running CLEVR's functional programs on a scene."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from vprim.errors import VprimError
from vprim.tasks.scenes.clevr import Step
from vprim.tasks.scenes.scene import Scene

Value = Any
"""A list of things' numbers, one thing's number, a count, an attribute or a truth value."""

_FAMILIES = ("size", "color", "material", "shape")
_WITHOUT_SCENE: dict[str, Callable[..., Value]] = {
    "union": lambda a, b: sorted({*a, *b}),
    "intersect": lambda a, b: sorted({*a} & {*b}),
    "count": len,
    "exist": lambda things: len(things) > 0,
    "less_than": operator.lt,
    "greater_than": operator.gt,
    **{f"equal_{what}": operator.eq for what in (*_FAMILIES, "integer", "object")},
}


class AbsentError(Exception):
    """A program speaks of "the" thing, and there is none."""


def apply(scene: Scene, step: Step, values: Sequence[Value]) -> Value:
    """`values` are those of the earlier steps."""
    try:
        return _apply(scene, step.function, *(values[number] for number in step.inputs), *step.value_inputs)
    except (TypeError, ValueError, LookupError):
        raise VprimError(
            f"A program for {scene.provenance.item} cannot run: step {len(values)}, {step.function!r}, is unknown, "
            "lacks an input or fits several objects. Correct or remove the question."
        ) from None


def _apply(scene: Scene, function: str, *arguments: Value) -> Value:
    verb, _, family = function.partition("_")
    match verb, arguments:
        case "scene", ():
            return list(range(len(scene.things)))
        case "unique", ([],):
            raise AbsentError
        case "unique", ([only],):
            return only
        case "relate", (int(anchor), side):
            return sorted(scene.sides[side][anchor])
        case "filter", (things, wanted) if family in _FAMILIES:
            return [number for number in things if scene.things[number].value(family) == wanted]
        case "query", (int(thing),):
            return scene.things[thing].value(family)
        case "same", (int(anchor),):
            wanted = scene.things[anchor].value(family)
            return [n for n, thing in enumerate(scene.things) if n != anchor and thing.value(family) == wanted]
    return _WITHOUT_SCENE[function](*arguments)


def run(scene: Scene, program: Sequence[Step]) -> list[Value]:
    """Every step's value. It stops short at a step that finds its thing absent."""
    values: list[Value] = []
    for step in program:
        try:
            values.append(apply(scene, step, values))
        except AbsentError:
            break
    return values


def answer_text(value: Value) -> str:
    """As CLEVR's release spells answers."""
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)
