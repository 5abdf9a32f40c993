"""Samples with a reply's primitives drawn, for the cards in examples.html.j2."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from vprim.data import images
from vprim.data.sample import Sample
from vprim.evaluation.overlay import draw_overlay
from vprim.evaluation.scores import Answered
from vprim.primitives import Reply, parse_reply

_LONGEST_SIDE = 460


@dataclass(frozen=True)
class Example:
    sample: Sample
    answered: Answered | None
    """None where the reply is the sample's own."""
    reply: Reply
    picture: str | None


def templates() -> Environment:
    loader = FileSystemLoader(Path(__file__).parent)
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def choose(replies: Sequence[Answered], count: int) -> list[Answered]:
    """Right ones and wrong ones in turns, evenly spaced. Nothing is picked for how it looks."""
    kinds = ([reply for reply in replies if reply.correct == wanted] for wanted in (True, False))
    right, wrong = (kind[:: max(1, len(kind) // count)] for kind in kinds)
    return [reply for pair in zip_longest(right, wrong) for reply in pair if reply][:count]


def example_of(sample: Sample, answered: Answered | None, longest_side: int = _LONGEST_SIDE) -> Example:
    reply, picture = parse_reply(answered.text if answered else sample.reply), None
    if sample.images:
        picture = images.data_url(images.encode(draw_overlay(sample, reply, longest_side), "jpg"))
    return Example(sample, answered, reply, picture)


def examples_of(samples: Iterable[Sample], replies: Sequence[Answered], count: int) -> list[Example]:
    chosen = {reply.id: reply for reply in choose(replies, count)}
    found = {sample.id: sample for sample in samples if sample.id in chosen}
    return [example_of(found[identifier], reply) for identifier, reply in chosen.items()]
