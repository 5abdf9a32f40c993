"""The first stage: every source into the one sample format."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import Field, PositiveInt

from vprim.curation.demo import write_demo_sources
from vprim.curation.importing import ImportOptions, ImportReport, import_source
from vprim.curation.remote.fetching import name_of_remote
from vprim.curation.remote.search import HubSearch
from vprim.curation.remote.source import RemoteSource
from vprim.curation.sources import ReadingSettings, Source, locate, on_this_machine
from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.parallel import in_processes
from vprim.progress import Progress
from vprim.settings import require_known

_NOTES_SHOWN = 3
_ClassName = Annotated[str, Field(coerce_numbers_to_str=True)]
"""YAML reads the class 0 as a number."""


class CrawlSettings(ReadingSettings):
    """What is searched for, how sources are read, and what stands in when there are none."""

    hub: HubSearch | None = None
    """Nothing is searched for without it."""
    formats: dict[str, str] = Field(default_factory=dict)
    """By source name, the format of a source whose files leave it open."""
    mappings: dict[str, Path] = Field(default_factory=dict)
    """By source name, the field mapping of its tables."""
    rename: dict[str, dict[_ClassName, _ClassName]] = Field(default_factory=dict)
    """By source name, new names for classes. Classes that get one name merge."""
    licenses: dict[str, str] = Field(default_factory=dict)
    """By source name, in place of what its files say."""
    workers: PositiveInt | None = None
    """Processes; one for each core if not set."""
    demo_pictures: int = Field(150, ge=10)
    """Pictures in each of the two clean demo sources."""
    seed: int = 0
    """Decides the demo pictures."""


class CrawlReport(Versioned):
    FILE = "crawl.json"
    sources: dict[str, ImportReport]
    demo: list[str]
    """The sources that were generated."""
    crawled: list[str] = Field(default_factory=list)
    """The sources that the search found."""
    origins: dict[str, str] = Field(default_factory=dict)
    """The address and revision of each remote source."""
    failed: dict[str, str] = Field(default_factory=dict)
    """Why each crawled source that is not among `sources` is not."""

    def named_by_user(self, source: str) -> bool:
        return source not in self.demo and source not in self.crawled


class _Imported(Versioned):
    FILE = "imported.json"
    report: ImportReport


def pin_sources(named: Mapping[str, Path | str], settings: CrawlSettings) -> dict[str, Source]:
    """Fixes what each remote source holds now, and adds what the search finds. Nothing is downloaded."""
    sources = {name: locate(source, settings.max_source_bytes) for name, source in named.items()}
    if settings.hub:
        from vprim.curation.remote import hub

        remote = [source for source in sources.values() if isinstance(source, RemoteSource)]
        found = {name_of_remote(one.address): one for one in hub.crawl(settings.hub, settings.max_source_bytes, remote)}
        if not found and not sources:
            raise VprimError("The search found no data set on the hub. Widen crawl.hub.")
        sources = {**found, **sources}
    return sources


def _import(name: str, source: Source, settings: CrawlSettings, out: Path) -> ImportReport:
    options = ImportOptions(
        format=settings.formats.get(name),
        mapping=settings.mappings.get(name),
        endpoint=settings.endpoint,
        rename=settings.rename.get(name, {}),
        license=settings.licenses.get(name),
    )
    with on_this_machine(source, options) as (path, options):
        report = import_source(path, out, name, options)
    return report if isinstance(source, Path) else report.model_copy(update={"notes": [*source.notes, *report.notes]})


def crawl_source(name: str, source: Source, settings: CrawlSettings, folder: Path) -> tuple[str, ImportReport | str]:
    """One source's work, which shares nothing with another's. It writes `folder/data`, unless an earlier try has.

    A crawled source's failure is its result.
    """
    if not (folder / _Imported.FILE).exists() or not (folder / "data").exists():
        shutil.rmtree(folder, ignore_errors=True)
        try:
            _Imported(report=_import(name, source, settings, folder / "data")).save(folder)
        except Exception as error:  # a stranger's files may break a reader in any way
            if isinstance(source, Path) or not source.crawled:
                raise
            return name, str(error) if isinstance(error, VprimError) else f"{type(error).__name__}: {error}"
    return name, _Imported.load(folder).report


def _warn_of_losses(name: str, report: ImportReport, progress: Progress) -> None:
    for what, losses in (("boxes dropped", report.dropped), ("pictures or label files skipped", report.skipped)):
        if losses:
            progress.warn(f"{name}: {what}: {len(losses)}. The first is {losses[0].where}: {losses[0].reason}.")
    for note in report.notes[:_NOTES_SHOWN]:
        progress.warn(f"{name}: {note}")
    if len(report.notes) > _NOTES_SHOWN:
        progress.warn(f"{name}: all {len(report.notes)} notes are in {CrawlReport.FILE}.")


def _check_names(sources: Mapping[str, Source], settings: CrawlSettings) -> None:
    for setting in ("formats", "mappings", "rename", "licenses"):
        require_known(getattr(settings, setting), sources, f"crawl.{setting}", "source")
    for name in sources:
        if not re.fullmatch(r"[^./\\][^/\\]*", name) or name == CrawlReport.FILE:
            raise VprimError(f"{name!r} cannot name a source. Use a plain folder name that does not start with a dot.")


def crawl(
    sources: Mapping[str, Source], settings: CrawlSettings, out: Path, progress: Progress, scratch: Path | None = None
) -> CrawlReport:
    """Writes the data set `out/<name>` for each source, and `out/crawl.json`. Finished sources wait in `scratch`."""
    results: dict[str, ImportReport | str] = {}
    with TemporaryDirectory() as temporary:
        work = (scratch or Path(temporary)) / "imported"
        given = sources or write_demo_sources(Path(temporary), settings.demo_pictures, settings.seed)
        _check_names(given, settings)
        if not sources:
            # The demo is over before another process could start.
            settings = settings.model_copy(update={"workers": 1, "licenses": dict.fromkeys(given, "generated")})
        jobs = [(name, source, settings, work / name) for name, source in given.items()]
        for name, result in in_processes(crawl_source, jobs, settings.workers):
            results[name] = result
            progress.advance(len(results), len(jobs))
        reports = {name: result for name, result in sorted(results.items()) if isinstance(result, ImportReport)}
        out.mkdir(parents=True, exist_ok=True)
        for name in reports:
            shutil.move(work / name / "data", out / name)
    remote = {name: source for name, source in sorted(sources.items()) if isinstance(source, RemoteSource)}
    report = CrawlReport(
        sources=reports,
        demo=[] if sources else list(reports),
        crawled=[name for name, source in remote.items() if source.crawled],
        origins={name: source.origin for name, source in remote.items()},
        failed={name: result for name, result in sorted(results.items()) if isinstance(result, str)},
    )
    for name in filter(report.named_by_user, reports):
        _warn_of_losses(name, reports[name], progress)
    if report.failed:
        name, cause = next(iter(report.failed.items()))
        summary = f"{len(report.failed)} crawled sources were left out. The first is {name}: {cause}"
        if not reports:
            raise VprimError(f"All {summary}")
        progress.warn(summary)
    return report.save(out)
