"""`crawled` -> a verdict on each source."""

from vprim.curation.review import ReviewSettings, review
from vprim.judges.review_questions import QuestionJudge
from vprim.stages.stage import Job, Metrics


def _local_judge(name: str, max_bad_labels: float) -> QuestionJudge:
    from vprim.model.yes_or_no import YesOrNo

    return QuestionJudge(name, YesOrNo(name), max_bad_labels)


def run(job: Job[ReviewSettings]) -> Metrics:
    name = job.settings.local_model
    judge = _local_judge(name, job.settings.max_bad_labels) if name else None
    sources = review(job.inputs["crawled"], job.settings, job.out, job.progress, judge).sources.values()
    kept = sum(source.kept for source in sources)
    return {"kept": kept, "discarded": len(sources) - kept}
