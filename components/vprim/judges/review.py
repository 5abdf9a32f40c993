"""What a judge of sources is shown and what it answers (section 2.3.3 of the paper)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from vprim.data.images import Pixels
from vprim.data.sample import Labels, Record

SAMPLED_PICTURES = 3


@dataclass(frozen=True)
class LabelledPicture:
    pixels: Pixels
    labels: Labels
    """In the frame of `pixels`."""


@dataclass(frozen=True)
class Evidence:
    per_class: Mapping[str, int]
    """Boxes of each class in the whole source."""
    pictures: Sequence[LabelledPicture]
    """Drawn at random from those with boxes. A judge for which looking is cheap may use them all."""

    @property
    def sampled(self) -> Sequence[LabelledPicture]:
        """The paper's three."""
        return self.pictures[:SAMPLED_PICTURES]


class Check(Record):
    status: Literal["passed", "failed", "not checked"]
    detail: str
    share: float | None = None
    """Of the boxes, objects or pictures examined, those with the defect."""


class Verdict(Record):
    verdict: Literal["KEEP", "DISCARD"]
    score: int
    """0 to 10, on the checks that were made."""
    reason: str
    judge: str
    checks: dict[str, Check]


def verdict_of(checks: dict[str, Check], flawed_share: float, judge: str) -> Verdict:
    failed = [check for check in checks.values() if check.status == "failed"]
    telling = failed or [check for check in checks.values() if check.share != 0]
    return Verdict(
        verdict="DISCARD" if failed else "KEEP",
        score=round(10 * (1 - flawed_share)),
        reason=" ".join(dict.fromkeys(check.detail for check in telling)) or "No defect was found.",
        judge=judge,
        checks=checks,
    )


class ReviewJudge(Protocol):
    def semantic(self, evidence: Evidence) -> Verdict:
        """Step I: `machine_codes`, `private_entities` and `ambiguous_labels`."""

    def geometric(self, evidence: Evidence) -> Verdict:
        """Step II: `missing_annotations`, `truncation_and_offset` and `mega_boxes`."""
