"""A stage's inputs. Those of `crawl` are the run's sources, known by their content."""

from collections.abc import Mapping
from pathlib import Path

from vprim.curation.crawl import CrawlSettings, pin_sources
from vprim.curation.gathering import extent_of
from vprim.curation.remote.source import RemoteSource
from vprim.data.versioned import Versioned
from vprim.platform.runs import Run
from vprim.platform.store import Stored, describe, referred_to
from vprim.settings import Settings
from vprim.stages.work import Inputs, with_uploads


class _Found(Versioned):
    """A run's sources on this machine."""

    FILE = ".sources.json"
    paths: dict[str, Path]
    stored: dict[str, Stored]


def describe_source(source: Path) -> Stored:
    """A label file stands for the pictures around it too."""
    extent = source.resolve() if source.name == RemoteSource.FILE else extent_of(source)
    stored, chosen = describe(extent), source.resolve().relative_to(extent).as_posix()
    return stored if chosen == "." else stored.model_copy(update={"digest": f"{stored.digest}/{chosen}"})


def locate_sources(run: Run, settings: CrawlSettings) -> dict[str, Path]:
    """A remote source becomes a file that lists its revision and its files' digests, so those are what is keyed."""
    given = {
        name: Path(with_uploads(run.store, source)) if referred_to(source) else source
        for name, source in run.record.sources.items()
    }
    paths = {}
    for name, source in pin_sources(given, settings).items():
        pinned = run.folder / "sources" / name
        paths[name] = source if isinstance(source, Path) else pinned / source.save(pinned).FILE
    return paths


def inputs_of(
    run: Run, settings: Settings, stored: Mapping[str, Stored]
) -> tuple[Mapping[str, Path], dict[str, Stored]]:
    """As the stage reads them, and as its key and its record name them."""
    if not isinstance(settings, CrawlSettings):
        return Inputs(run.store, stored), dict(stored)
    # The look into the cache and the stage are different processes, and reading every source once is enough.
    if not (run.folder / _Found.FILE).exists():
        paths = locate_sources(run, settings)
        _Found(paths=paths, stored={name: describe_source(path) for name, path in paths.items()}).save(run.folder)
    found = _Found.load(run.folder)
    return found.paths, found.stored
