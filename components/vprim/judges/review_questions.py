"""Both review steps by a small vision-language model.

Asked for a score and a verdict, such a model keeps everything. So it is asked only whether it sees a class in a view
of a picture, and the views are chosen so that the answer tells of one defect. It knows everyday things only, and
its no counts for nothing where it does not know the class.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vprim.data.images import Pixels
from vprim.data.sample import LabelledObject
from vprim.judges.review import Check, Evidence, LabelledPicture, Verdict, verdict_of
from vprim.judges.review_boxes import check_mega_boxes
from vprim.judges.review_labels import check_labels
from vprim.primitives import area, plain

ChanceOfYes = Callable[[Pixels, str], float]

_GREY = 127
_MARGIN = 0.25
_LONGEST_NAME = 80
_FEWEST_PICTURES = 2


def _subject(picture: LabelledPicture) -> list[LabelledObject]:
    """The objects of the class that takes up most of the picture, the largest first."""
    objects = sorted((one for one in picture.labels.objects if not one.ignore), key=lambda one: -area(one.box))
    covered: Counter[str] = Counter()
    for one in objects:
        covered[one.label] += round(area(one.box))
    label = covered.most_common(1)[0][0]
    return [one for one in objects if one.label == label]


def _window(one: LabelledObject, margin: float) -> tuple[slice, slice]:
    left, top, right, bottom = one.box
    x, y = margin * (right - left), margin * (bottom - top)
    return slice(max(0, int(top - y)), int(bottom + y) + 1), slice(max(0, int(left - x)), int(right + x) + 1)


def _in_all(findings: Sequence[bool], finding: str) -> Check:
    """The model misses most defects of boxes, so it can fail a check and never pass one."""
    if len(findings) < _FEWEST_PICTURES:
        return Check(status="not checked", detail="The model recognises the boxed classes in too few sampled pictures.")
    return Check(
        status="failed" if all(findings) else "not checked",
        detail=f"In {sum(findings)} of {len(findings)} sampled pictures, {finding}.",
        share=1 if all(findings) else None,
    )


@dataclass(frozen=True)
class QuestionJudge:
    name: str
    chance_of_yes: ChanceOfYes
    max_bad_labels: float

    def _sees(self, view: Pixels, label: str) -> bool:
        name = plain(label).replace("_", " ")[:_LONGEST_NAME]
        return self.chance_of_yes(view, f"Is there a {name} in this image?") > 0.5

    def semantic(self, evidence: Evidence) -> Verdict:
        """The rules find defective names. The others pass only if the model knows the labelled objects by them."""
        checks = check_labels(evidence.per_class, self.max_bad_labels)
        flawed = sum(check.share or 0 for check in checks.values())
        if all(check.status != "failed" for check in checks.values()):
            subjects = [(picture.pixels, _subject(picture)[0]) for picture in evidence.sampled]
            known = sum(
                self._sees(pixels if one.is_point else pixels[_window(one, _MARGIN)], one.label)
                for pixels, one in subjects
            )
            checks["ambiguous_labels"] = Check(
                status="passed" if known > len(subjects) / 2 else "not checked",
                detail=f"The model knows {known} of {len(subjects)} sampled objects by their class names.",
            )
        return verdict_of(checks, flawed, self.name)

    def geometric(self, evidence: Evidence) -> Verdict:
        left_over, missed = [], []
        for picture in evidence.sampled:
            largest, *_ = objects = _subject(picture)
            if largest.is_point or not self._sees(picture.pixels, largest.label):
                continue
            covered = picture.pixels.copy()
            for one in objects:
                covered[_window(one, _MARGIN)] = _GREY
            left_over.append(self._sees(covered, largest.label))
            missed.append(not self._sees(picture.pixels[_window(largest, 0)], largest.label))
        checks = {
            "missing_annotations": _in_all(left_over, "the class is still seen with all its boxes covered"),
            "truncation_and_offset": _in_all(missed, "the class is seen, but not in its largest box"),
            "mega_boxes": check_mega_boxes(evidence.sampled),
        }
        return verdict_of(checks, max(check.share or 0 for check in checks.values()), self.name)
