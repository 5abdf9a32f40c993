"""The judge of sources that needs no model."""

from dataclasses import dataclass

from vprim.judges.review import Check, Evidence, Verdict
from vprim.judges.review_boxes import check_boxes
from vprim.judges.review_labels import check_labels


def _verdict(checks: dict[str, Check], flawed_share: float) -> Verdict:
    failed = [check for check in checks.values() if check.status == "failed"]
    telling = failed or [check for check in checks.values() if check.share != 0]
    return Verdict(
        verdict="DISCARD" if failed else "KEEP",
        score=round(10 * (1 - flawed_share)),
        reason=" ".join(dict.fromkeys(check.detail for check in telling)) or "The rules found no defect.",
        judge="rules",
        checks=checks,
    )


@dataclass(frozen=True)
class RuleJudge:
    max_bad_labels: float

    def semantic(self, evidence: Evidence) -> Verdict:
        checks = check_labels(evidence.per_class, self.max_bad_labels)
        return _verdict(checks, sum(check.share or 0 for check in checks.values()))

    def geometric(self, evidence: Evidence) -> Verdict:
        checks = check_boxes(evidence)
        return _verdict(checks, max(check.share or 0 for check in checks.values()))
