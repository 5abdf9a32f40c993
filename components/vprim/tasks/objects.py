"""What grounding and counting share: picking a subject, pointing at it, and matching a reply against it."""

from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from vprim.data.sample import Sample, Targets
from vprim.primitives import Box, Passage, Point, Primitive, Reply, format_boxes, format_points, iou
from vprim.tasks.subjects import PhotoSubjects, SceneSubjects, SubjectOptions
from vprim.tasks.task import Task

MATCHING_IOU = 0.5


class Matches(NamedTuple):
    hits: int
    given: int
    true: int

    @property
    def f1(self) -> float:
        return 2 * self.hits / (self.given + self.true) if self.given + self.true else 1.0


def match(given: list[Box] | list[Point], true: tuple[Box, ...]) -> Matches:
    """Pairs them one to one, as many as can be. A box hits at IoU 0.5, and a point anywhere inside."""
    fits = np.array(
        [
            [box.contains(item) if isinstance(item, Point) else iou(item, box) >= MATCHING_IOU for box in true]
            for item in given
        ]
    )
    if fits.size and max(fits.sum(0).max(), fits.sum(1).max()) > 1:
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        fits = fits[linear_sum_assignment(fits, maximize=True)]
    return Matches(int(fits.sum()), len(given), len(true))


def targets_of(sample: Sample) -> Targets:
    assert isinstance(sample.truth, Targets)
    return sample.truth


class ObjectTask(Task[SubjectOptions]):
    Options = SubjectOptions
    counts: ClassVar[bool]

    @property
    def primitive(self) -> Primitive:
        return self.options.primitive

    @property
    def needs_photos(self) -> bool:
        return self.options.pictures == "photos"

    @cached_property
    def subjects(self) -> SceneSubjects | PhotoSubjects:
        if self.needs_photos:
            return PhotoSubjects(self.options, self.pool, self.photos, self.counts)
        return SceneSubjects(self.options)

    def available(self, wanted: int) -> int:
        return self.subjects.available(wanted)

    def _point_at(self, targets: Targets) -> str:
        if self.options.primitive == "box":
            return format_boxes(targets.label, targets.boxes)
        return format_points(sorted(box.centre for box in targets.boxes))

    @staticmethod
    def _given(sample: Sample, reply: Reply) -> list[Box] | list[Point]:
        passage: Passage = reply.thinking if sample.think else reply.response
        return passage.boxes if sample.primitive == "box" else passage.points

    @classmethod
    def _match(cls, sample: Sample, reply: Reply) -> tuple[Matches, dict[str, tuple[int, int]]]:
        targets = targets_of(sample)
        matches = match(cls._given(sample, reply), targets.boxes)
        tally = (2 * matches.hits, matches.given + matches.true)
        return matches, {"f1": tally, f"f1/{targets.label}": tally}

    @classmethod
    def _matches_labels(cls, sample: Sample, reply: Reply) -> bool:
        boxes = targets_of(sample).boxes
        return cls._given(sample, reply) == sorted(boxes if sample.primitive == "box" else (b.centre for b in boxes))
