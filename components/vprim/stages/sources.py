"""A run's sources as the inputs of `crawl`, known by their content."""

from pathlib import Path

from vprim.curation.crawl import CrawlSettings, pin_sources
from vprim.curation.gathering import extent_of
from vprim.curation.remote.source import RemoteSource
from vprim.platform.runs import Run
from vprim.platform.store import Stored, describe


def describe_source(source: Path) -> Stored:
    """A label file stands for the pictures around it too."""
    extent = source.resolve() if source.name == RemoteSource.FILE else extent_of(source)
    stored, chosen = describe(extent), source.resolve().relative_to(extent).as_posix()
    return stored if chosen == "." else stored.model_copy(update={"digest": f"{stored.digest}/{chosen}"})


def locate_sources(run: Run, settings: CrawlSettings) -> dict[str, Path]:
    """A remote source becomes a file that lists its revision and its files' digests, so those are what is keyed."""
    paths = {}
    for name, source in pin_sources(run.record.sources, settings).items():
        pinned = run.folder / "sources" / name
        paths[name] = source if isinstance(source, Path) else pinned / source.save(pinned).FILE
    return paths
