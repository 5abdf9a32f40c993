"""New multi-hop questions about a scene of solids, each written together with its program."""

from random import Random
from typing import NamedTuple

from vprim.tasks.scenes.clevr import Step
from vprim.tasks.scenes.generated import VOCABULARY
from vprim.tasks.scenes.scene import SIDES, Scene
from vprim.tasks.spatial.narration import description, narrate
from vprim.tasks.spatial.programs import Value, apply
from vprim.tasks.spatial.question import Question
from vprim.tasks.words import plural, with_article

_COUNT_COMPARISONS = {
    "greater_than": "Are there more {} than {}?",
    "less_than": "Are there fewer {} than {}?",
    "equal_integer": "Are there exactly as many {} as {}?",
}


class _UnluckyError(Exception):
    """These random choices make no sound question."""


class _Group(NamedTuple):
    step: int
    kind: str = "object"
    where: str = ""
    """What follows the kind, such as " behind the red cube"."""
    fixed: str | None = None
    """The family of attributes that `where` already decides."""

    @property
    def several(self) -> str:
        return plural(self.kind) + self.where


class _Author:
    def __init__(self, rng: Random, scene: Scene) -> None:
        self.rng, self.scene = rng, scene
        self.program: list[Step] = []
        self.values: list[Value] = []

    def add(self, function: str, *inputs: int, value: str | None = None) -> int:
        self.program.append(Step(function, inputs, (value,) if value else ()))
        self.values.append(apply(self.scene, self.program[-1], self.values))
        return len(self.program) - 1

    def region(self, hops: int, hidden: str | None = None, outermost: bool = False) -> _Group:
        """The things that stand in some relation. Only the outermost phrase joins two, so that it reads one way."""
        if not hops:
            return _Group(self.add("scene"))
        if hops == 2 and outermost and self.rng.random() < 0.4:
            first, second = self.beside(0), self.beside(0)
            if first.where == second.where:
                raise _UnluckyError
            return _Group(self.add("intersect", first.step, second.step), where=f" both{first.where} and{second.where}")
        if self.rng.random() < 0.7:
            return self.beside(hops - 1)
        family = self.rng.choice([family for family in VOCABULARY if family != hidden])
        anchor, name = self.one(hops - 1, family)
        return _Group(self.add(f"same_{family}", anchor), where=f" of the same {family} as {name}", fixed=family)

    def beside(self, hops: int) -> _Group:
        (anchor, name), side = self.one(hops), self.rng.choice(list(SIDES))
        return _Group(self.add("relate", anchor, value=side), where=f" {SIDES[side]} {name}")

    def narrow(self, region: _Group, filters: dict[str, str]) -> _Group:
        step = region.step
        # Shape first, so that a search that fails has looked at the right kind of thing.
        for family in reversed(VOCABULARY):
            step = self.add(f"filter_{family}", step, value=filters[family]) if family in filters else step
        # "Other", because the thing that is compared with shares its own attribute too.
        return _Group(step, ("other " if region.fixed else "") + description(filters), region.where)

    def families(self, *excluded: str | None) -> list[str]:
        families = [family for family in VOCABULARY if family not in excluded]
        return self.rng.sample(families, len(families))

    def some(self, hops: int) -> _Group:
        region, things = self.region(hops, outermost=True), self.scene.things
        families = self.families(region.fixed)[: self.rng.randint(1, 2)]
        # Each attribute is in the scene, though perhaps not on one thing.
        return self.narrow(region, {family: str(self.rng.choice(things).value(family)) for family in families})

    def matching(self, numbers: list[int], filters: dict[str, str]) -> list[int]:
        return [n for n in numbers if all(self.scene.things[n].value(f) == value for f, value in filters.items())]

    def single_out(self, candidates: list[int], with_twin: bool, *excluded: str | None) -> dict[str, str]:
        """Attributes that fit one of the candidates. `with_twin`, they also fit something that is no candidate."""
        for number in self.rng.sample(candidates * 3, 3 * len(candidates)):
            filters = {}
            for family in self.families(*excluded):
                filters[family] = str(self.scene.things[number].value(family))
                if len(self.matching(candidates, filters)) == 1:
                    if not with_twin or len(self.matching(list(range(len(self.scene.things))), filters)) > 1:
                        return filters
                    break
        raise _UnluckyError

    def one(self, hops: int, hidden: str | None = None, outermost: bool = False) -> tuple[int, str]:
        """A phrase that fits exactly one thing, needs every hop to do so, and does not tell its `hidden` family."""
        region = self.region(hops, hidden, outermost)
        filters = self.single_out(self.values[region.step], hops > 0, hidden, region.fixed)
        group = self.narrow(region, filters)
        return self.add("unique", group.step), f"the {group.kind}{group.where}"

    def query(self, hops: int, absent: bool) -> str:
        family = self.rng.choice(list(VOCABULARY))
        if absent:
            region = self.region(hops, family, outermost=True)
            # A sound phrase with one word changed, so that its shape does not give the refusal away.
            filters = self.single_out(self.values[region.step], hops > 0, family, region.fixed)
            changed = self.rng.choice(list(filters))
            group = self.narrow(region, filters | {changed: self.rng.choice(VOCABULARY[changed])})
            if self.values[group.step]:
                raise _UnluckyError
            self.program += [Step("unique", (group.step,)), Step(f"query_{family}", (len(self.program),))]
            name = f"the {group.kind}{group.where}"
        else:
            thing, name = self.one(hops, family, outermost=True)
            self.add(f"query_{family}", thing)
        return f"What is the {family} of {name}?"

    def count(self, hops: int) -> str:
        if hops < 2 and self.rng.random() < 0.3:
            first, second = self.some(0), self.some(hops)
            if first.kind == second.kind:
                raise _UnluckyError
            self.add("count", self.add("union", first.step, second.step))
            return f"How many things are either {first.several} or {second.several}?"
        group = self.some(hops)
        self.add("count", group.step)
        return f"How many {group.several} are there?"

    def exist(self, hops: int) -> str:
        group = self.some(hops)
        self.add("exist", group.step)
        return f"Is there {with_article(group.kind).replace('an other', 'another')}{group.where}?"

    def compare_counts(self, hops: int) -> str:
        function, first = self.rng.choice(list(_COUNT_COMPARISONS)), self.some(0)
        first_count, second = self.add("count", first.step), self.some(hops)
        if first.several == second.several:
            raise _UnluckyError
        self.add(function, first_count, self.add("count", second.step))
        return _COUNT_COMPARISONS[function].format(first.several, second.several)

    def compare_things(self, hops: int) -> str:
        family = self.rng.choice(list(VOCABULARY))
        (first, first_name), (second, second_name) = self.one(0, family), self.one(hops, family)
        if self.values[first] == self.values[second]:
            raise _UnluckyError
        self.add(f"equal_{family}", self.add(f"query_{family}", first), self.add(f"query_{family}", second))
        return f"Does {first_name} have the same {family} as {second_name}?"


def invent(rng: Random, scene: Scene, hops: int, truth: bool | None, absent: bool, kind: float) -> Question | None:
    """A yes-or-no question with the answer `truth`, or with None an open one. `kind`, from 0 to 1, picks its sort."""
    author = _Author(rng, scene)
    try:
        if truth is not None:
            text = (author.exist, author.compare_counts, author.compare_things)[int(3 * kind)](hops)
        else:
            text = author.query(hops, absent) if absent or kind < 0.7 else author.count(hops)
    except _UnluckyError:
        return None
    return narrate(scene, text, author.program) if truth in (None, author.values[-1]) else None
