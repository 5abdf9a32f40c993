"""Sources -> labelled pictures in the one sample format. Each input is a source."""

from vprim.curation.crawl import CrawlSettings, crawl
from vprim.stages.stage import Job, Metrics


def run(job: Job[CrawlSettings]) -> Metrics:
    sources = crawl(job.inputs, job.settings, job.out, job.progress).sources.values()
    return {
        "sources": len(sources),
        "pictures": sum(source.images for source in sources),
        "boxes": sum(source.boxes for source in sources),
        "boxes_dropped": sum(len(source.dropped) for source in sources),
    }
