"""Held-out pictures with a model's own primitives, ready to be drawn."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from vprim.data import images
from vprim.data.sample import Sample, Targets
from vprim.evaluation.scores import Answered
from vprim.primitives import Box, Point, Reply, parse_reply

_LONGEST_SIDE = 420


@dataclass(frozen=True)
class Example:
    sample: Sample
    answered: Answered
    reply: Reply
    picture: str | None
    true_boxes: Sequence[Box]
    boxes: Sequence[Box]
    points: Sequence[Point]
    search: Sequence[Sequence[Point]]
    paths: Sequence[Sequence[Point]]


def data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"


def choose(replies: Sequence[Answered], count: int) -> list[Answered]:
    """The first right ones and the first wrong ones, in turns. Nothing is picked for how it looks."""
    right, wrong = ([reply for reply in replies if reply.correct == wanted] for wanted in (True, False))
    return [reply for pair in zip_longest(right, wrong) for reply in pair if reply][:count]


def example_of(sample: Sample, answered: Answered) -> Example:
    reply, picture = parse_reply(answered.text), None
    if sample.images:
        picture = data_url(images.encode(images.shrink(images.decode(sample.images[0]), _LONGEST_SIDE), "jpg"))
    boxes, points = reply.thinking.boxes + reply.response.boxes, reply.thinking.points + reply.response.points
    if isinstance(sample.truth, Targets):
        return Example(sample, answered, reply, picture, sample.truth.boxes, boxes, points, (), ())
    # Where there are no objects to find, points in a row are a walk.
    return Example(
        sample, answered, reply, picture, (), boxes, points, reply.thinking.point_groups, reply.response.point_groups
    )


def examples_of(samples: Iterable[Sample], replies: Sequence[Answered], count: int) -> list[Example]:
    chosen = {reply.id: reply for reply in choose(replies, count)}
    found = {sample.id: sample for sample in samples if sample.id in chosen}
    return [example_of(found[identifier], reply) for identifier, reply in chosen.items()]
