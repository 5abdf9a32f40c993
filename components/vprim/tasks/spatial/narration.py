"""A program's run, told as grounded reasoning."""

from collections.abc import Sequence

from vprim.tasks.scenes.clevr import Step
from vprim.tasks.scenes.generated import VOCABULARY
from vprim.tasks.scenes.scene import SIDES, Scene
from vprim.tasks.spatial.programs import Value, answer_text, run
from vprim.tasks.spatial.question import REFUSAL, Pointer, Question
from vprim.tasks.words import listed, plural

_COMPARISONS = {"less_than": "less than", "greater_than": "greater than"}
_LAST_STEPS = {"count": "count", "exist": "see whether anything is left", "query": "read off the {}"}
_COUNTS = tuple(map(str, range(11)))


def description(filters: dict[str, str]) -> str:
    """Such as "small red cube", from attributes by family."""
    return " ".join(filter(None, ((filters | {"shape": filters.get("shape", "object")}).get(f) for f in VOCABULARY)))


class _Narrator:
    def __init__(self, scene: Scene, program: Sequence[Step]) -> None:
        self.program, self.values, self.point = program, run(scene, program), Pointer(scene)
        self.filtered = {number for step in program if step.function.startswith("filter") for number in step.inputs}

    def chain(self, number: int) -> tuple[list[int], dict[str, str]]:
        """The filters that end at this step, last first and then what they began from; and what they ask for."""
        steps, filters = [number], {}
        while (step := self.program[steps[-1]]).function.startswith("filter"):
            filters[step.function.removeprefix("filter_")] = step.value_inputs[0]
            steps.append(step.inputs[0])
        return steps, filters

    def _search(self, number: int) -> str:
        (steps, filters), found = self.chain(number), self.values[number]
        wanted = plural(description(filters))
        if self.program[steps[-1]].function != "scene":
            return f"Among those, looking for {wanted} leaves {self.point(found)}."
        if found:
            return f"Looking for {wanted}, I find {self.point(found)}."
        nearest: list[int] = next((self.values[step] for step in steps if self.values[step]), [])
        return f"Looking for {wanted}, I check {self.point(nearest)}, and nothing fits."

    def sentence(self, number: int) -> str | None:
        step, value = self.program[number], self.values[number]
        verb, _, family = step.function.partition("_")
        given: list[Value] = [self.values[earlier] for earlier in step.inputs]
        match verb:
            case "scene" | "filter" if number in self.filtered:
                return None
            case "scene" | "filter":
                return self._search(number)
            case "relate":
                return f"{SIDES[step.value_inputs[0]].capitalize()} {self.point(given)} I see {self.point(value)}."
            case "same":
                return f"The {family} of {self.point(given)} is shared by {self.point(value)}."
            case "union" | "intersect":
                return f"In {'either group' if verb == 'union' else 'both groups'} I have {self.point(value)}."
            case "count":
                return f"That makes {value}."
            case "exist":
                return "So there is such an object." if value else "So such an object does not exist."
            case "query":
                return f"The {family} of {self.point(given)} is {value}."
            case "equal" if family == "object":
                return f"They are {'the same object' if value else 'different objects'}."
            case "equal" | "less" | "greater":
                relation = _COMPARISONS.get(step.function, "the same as")
                return f"Comparing the two, {given[0]} is {'' if value else 'not '}{relation} {given[1]}."
        return None

    def plan(self) -> str:
        moves = []
        for number, step in enumerate(self.program):
            verb, _, family = step.function.partition("_")
            if number in self.filtered and verb in ("scene", "filter"):
                continue
            if verb in ("scene", "filter"):
                single = any(later.function == "unique" and number in later.inputs for later in self.program)
                wanted = description(self.chain(number)[1])
                moves.append(f"find the {wanted if single else plural(wanted)}")
            elif verb == "relate":
                moves.append(f"look {SIDES[step.value_inputs[0]]} it")
            elif verb == "same":
                moves.append(f"see what shares its {family}")
            elif verb in ("union", "intersect"):
                moves.append("join the two groups" if verb == "union" else "keep what is in both groups")
            elif verb != "unique":
                moves.append(_LAST_STEPS.get(verb, "compare").format(family))
        return f"I need to {listed(moves)}."


def narrate(scene: Scene, text: str, program: Sequence[Step]) -> Question:
    narrator = _Narrator(scene, program)
    ran, last = len(narrator.values), program[-1].function
    reasoning = tuple(filter(None, map(narrator.sentence, range(ran))))
    missing = description(narrator.chain(program[ran].inputs[0])[1]) if ran < len(program) else ""
    return Question(
        text=text,
        answer=REFUSAL if missing else answer_text(narrator.values[-1]),
        plan=narrator.plan(),
        reasoning=reasoning,
        evidence=tuple(narrator.point.pointed),
        hops=sum(step.function.startswith(("relate", "same")) for step in program),
        alternatives=_COUNTS if last == "count" else VOCABULARY.get(last.removeprefix("query_"), ()),
        missing=missing,
    )
