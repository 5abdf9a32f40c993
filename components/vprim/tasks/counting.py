"""Counting (section 2.4.1): name the target, point at all of it at once, sum."""

import math
import re
from random import Random

from vprim.data.sample import Sample
from vprim.primitives import Reply, format_answer
from vprim.tasks.objects import ObjectTask, targets_of
from vprim.tasks.rewards import Accuracy, RewardSettings

_PROMPTS = {
    "box": ("Count every {}.", "How many of {} are there?"),
    "point": ("Count every {} by points.", "By points, how many of {} are there?"),
}
_COUNT = re.compile(r"[0-9]{1,9}")
_TOTAL = re.compile(r"Total: ([0-9]{1,9})")


def _count_in(reply: Reply) -> int | None:
    return int(reply.answer) if reply.answer and _COUNT.fullmatch(reply.answer) else None


class Counting(ObjectTask):
    name = "counting"
    counts = True

    def _generate(self, identifier: str, rng: Random, index: int) -> Sample:
        subject = self.subjects.pick(rng, index)
        targets, count = subject.targets, len(subject.targets.boxes)
        # A box list names its target itself.
        intent = "Find" if self.options.primitive == "box" else f"Find {targets.label}"
        return Sample(
            id=identifier,
            task=self.name,
            images=(subject.image,),
            prompt=rng.choice(_PROMPTS[self.options.primitive]).format(targets.label),
            primitive=self.options.primitive,
            think=True,
            thinking=f"{intent}:{self._point_at(targets)} Total: {count}",
            response=format_answer(str(count)),
            answer=str(count),
            truth=targets,
            provenance=subject.provenance,
        )

    @classmethod
    def _accuracy(cls, sample: Sample, reply: Reply, rewards: RewardSettings) -> Accuracy:
        """Equation 1. The primitives earn nothing, as in the paper."""
        true, given = len(targets_of(sample).boxes), _count_in(reply)
        closeness = 0.0 if given is None else math.exp(-rewards.counting_beta * abs(given - true) / (true + 1))
        _, tallies = cls._match(sample, reply)
        return Accuracy(given == true, rewards.counting_alpha * closeness, {"closeness": closeness}, tallies)

    @classmethod
    def _inconsistency(cls, sample: Sample, reply: Reply) -> str | None:
        pointed, answered = len(cls._given(sample, reply)), _count_in(reply)
        if answered is not None and answered != pointed:
            return f"It points at {pointed} and answers {answered}."
        totals = _TOTAL.findall(reply.thinking.text)
        if totals and int(totals[-1]) != pointed:
            return f"It points at {pointed} and sums them to {totals[-1]}."
        return None
