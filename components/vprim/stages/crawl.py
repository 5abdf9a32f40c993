"""Sources -> labelled pictures in the one sample format. Each input is a source, or a file that pins a remote one."""

from vprim.curation.crawl import CrawlSettings, crawl
from vprim.curation.remote.source import RemoteSource
from vprim.stages.stage import Job, Metrics


def run(job: Job[CrawlSettings]) -> Metrics:
    given = {
        name: RemoteSource.load(path.parent) if path.name == RemoteSource.FILE else path
        for name, path in job.inputs.items()
    }
    report = crawl(given, job.settings, job.out, job.progress, job.scratch)
    sources = report.sources.values()
    return {
        "sources_left_out": len(report.failed),
        "sources": len(sources),
        "pictures": sum(source.images for source in sources),
        "boxes": sum(source.boxes for source in sources),
        "boxes_dropped": sum(len(source.dropped) for source in sources),
    }
