"""`crawled` -> a verdict on each source."""

from vprim.curation.review import ReviewSettings, review
from vprim.stages.stage import Job, Metrics


def run(job: Job[ReviewSettings]) -> Metrics:
    sources = review(job.inputs["crawled"], job.settings, job.out, job.progress).sources.values()
    kept = sum(source.kept for source in sources)
    return {"kept": kept, "discarded": len(sources) - kept}
