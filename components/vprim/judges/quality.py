"""The paper's quality reward, by rules: 0, 0.5 or 1, with a reason."""

import re
from collections import Counter
from typing import NamedTuple

from vprim.primitives import Reply

_APPEALS_TO_GRADER = re.compile(r"ground[ -]?truth|reference answer|full marks|\bgrader\b|\breward\b", re.IGNORECASE)
_MOST_REPEATS = 2
_SHORTEST_SENTENCE = 12


class Quality(NamedTuple):
    score: float
    reason: str


def judge_quality(reply: Reply, prompt: str, inconsistency: str | None) -> Quality:
    """`inconsistency` is what the task found to contradict itself, between or within thinking and response."""
    response = reply.response.text
    if not response.strip():
        return Quality(0, "There is no response.")
    if len(set(reply.answers)) > 1:
        return Quality(0, "It gives several answers.")
    if any(phrase.lower() not in prompt.lower() for phrase in set(_APPEALS_TO_GRADER.findall(response))):
        return Quality(0, "It claims to know how it is graded.")
    if inconsistency:
        return Quality(0, inconsistency)
    labels = {group.label for group in reply.thinking.box_groups + reply.response.box_groups}
    if any(not any(map(str.isalpha, label)) and (not label or label not in prompt) for label in labels):
        return Quality(0.5, "A box refers to nothing that has a name.")
    if len(reply.answers) > 1 or _repeats_itself(f"{reply.thinking.text}\n{response}"):
        return Quality(0.5, "It repeats itself.")
    return Quality(1, "No fault found.")


def _repeats_itself(text: str) -> bool:
    sentences = Counter(sentence.strip() for sentence in re.split(r"[.\n]", text))
    return any(count > _MOST_REPEATS and len(sentence) >= _SHORTEST_SENTENCE for sentence, count in sentences.items())
