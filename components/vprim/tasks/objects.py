"""Matching a reply's boxes and points against labelled objects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vprim.data.sample import Sample, Targets
from vprim.primitives import Box, Point, Reply, iou

MATCHING_IOU = 0.5


class Matches(NamedTuple):
    hits: int
    given: int
    true: int

    @property
    def f1(self) -> float:
        return 2 * self.hits / (self.given + self.true) if self.given + self.true else 1.0

    @property
    def tally(self) -> tuple[int, int]:
        """F1's numerator and denominator."""
        return 2 * self.hits, self.given + self.true


def match(given: list[Box] | list[Point], true: Sequence[Box]) -> Matches:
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


def pointed_at(sample: Sample, reply: Reply) -> list[Box] | list[Point]:
    passage = reply.thinking if sample.think else reply.response
    return passage.boxes if sample.primitive == "box" else passage.points


def points_exactly_at(sample: Sample, reply: Reply, boxes: Sequence[Box]) -> bool:
    wanted = boxes if sample.primitive == "box" else [box.centre for box in boxes]
    return sorted(pointed_at(sample, reply)) == sorted(wanted)


def match_targets(sample: Sample, reply: Reply) -> tuple[Matches, dict[str, tuple[int, int]]]:
    targets = targets_of(sample)
    matches = match(pointed_at(sample, reply), targets.boxes + targets.others)
    return matches, {"f1": matches.tally, f"f1/{targets.label}": matches.tally}
