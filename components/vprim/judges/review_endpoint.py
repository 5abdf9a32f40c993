"""Both review steps by a multimodal model behind an OpenAI-compatible endpoint, as the paper makes them."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from vprim.data.images import encode
from vprim.judges.endpoint import FALLBACK, Endpoint
from vprim.judges.review import Check, Evidence, ReviewJudge, Verdict
from vprim.judges.review_boxes import check_mega_boxes
from vprim.judges.review_drawing import side_by_side

_SIDE = 512
_CLASSES_SHOWN = 100
_TASK = (
    "You review an object detection data set for training a vision-language model. You see its class names with "
    "their numbers of boxes, and sampled pictures side by side with their labels drawn. For each defect below, answer "
    "'failed' if it is widespread, 'passed' if it is not, and 'not checked' if you cannot tell. Then score the set "
    "from 0 to 10, decide KEEP or DISCARD, and give your reason. "
)
_SEMANTIC = {
    "machine_codes": "names that are numbers, internal codes or gibberish",
    "private_entities": "names of private people, belongings or identifiers; well-known public figures are fine",
    "ambiguous_labels": "unclear abbreviations and subjective judgements, such as OK or NG, that describe no look",
}
_GEOMETRIC = {
    "missing_annotations": "more than half of the visible objects of the labelled classes have no box",
    "truncation_and_offset": "boxes cut through or miss their objects; boxes that are a little loose are fine",
}


class _Decision(BaseModel):
    reason: str
    score: int = Field(ge=0, le=10)
    verdict: Literal["KEEP", "DISCARD"]


@dataclass(frozen=True)
class EndpointJudge:
    endpoint: Endpoint
    fallback: ReviewJudge
    """Judges a source for which the endpoint failed. The endpoint counts and bounds such failures."""

    def semantic(self, evidence: Evidence) -> Verdict:
        verdict = self._ask(evidence, _SEMANTIC, {})
        return verdict or self.fallback.semantic(evidence).model_copy(update={"judge": FALLBACK})

    def geometric(self, evidence: Evidence) -> Verdict:
        # An area is measured, not judged.
        verdict = self._ask(evidence, _GEOMETRIC, {"mega_boxes": check_mega_boxes(evidence.sampled)})
        return verdict or self.fallback.geometric(evidence).model_copy(update={"judge": FALLBACK})

    def _ask(self, evidence: Evidence, defects: dict[str, str], measured: dict[str, Check]) -> Verdict | None:
        fields: dict[str, Any] = dict.fromkeys(defects, Check.model_fields["status"].annotation)
        form: type[_Decision] = create_model("Review", __base__=_Decision, **fields)
        classes = dict(Counter(evidence.per_class).most_common(_CLASSES_SHOWN))
        answer = self.endpoint.ask(
            _TASK + " ".join(f"{name}: {meaning}." for name, meaning in defects.items()),
            {"classes": json.dumps(classes, ensure_ascii=False)},
            form,
            encode(side_by_side(evidence.sampled, _SIDE), "jpg"),
        )
        if answer is None:
            return None
        checks = {name: Check(status=getattr(answer, name), detail="") for name in defects} | measured
        objections = [check.detail for check in measured.values() if check.status == "failed"]
        return Verdict(
            verdict="DISCARD" if any(check.status == "failed" for check in checks.values()) else answer.verdict,
            score=0 if objections else answer.score,
            reason=" ".join([*objections, answer.reason]),
            judge=self.endpoint.settings.model,
            checks=checks,
        )
