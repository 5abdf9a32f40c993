"""The judge of sources that needs no model."""

from dataclasses import dataclass

from vprim.judges.endpoint import RULES
from vprim.judges.review import Evidence, Verdict, verdict_of
from vprim.judges.review_boxes import check_boxes
from vprim.judges.review_labels import check_labels


@dataclass(frozen=True)
class RuleJudge:
    max_bad_labels: float

    def semantic(self, evidence: Evidence) -> Verdict:
        checks = check_labels(evidence.per_class, self.max_bad_labels)
        return verdict_of(checks, sum(check.share or 0 for check in checks.values()), RULES)

    def geometric(self, evidence: Evidence) -> Verdict:
        checks = check_boxes(evidence)
        return verdict_of(checks, max(check.share or 0 for check in checks.values()), RULES)
