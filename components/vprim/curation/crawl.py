"""The first stage: every source into the one sample format."""

import re
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import Field

from vprim.curation.demo import write_demo_sources
from vprim.curation.importing import ImportReport, import_source
from vprim.data.versioned import Versioned
from vprim.errors import VprimError
from vprim.progress import Progress
from vprim.settings import Settings, require_known

_NOTES_SHOWN = 3


class CrawlSettings(Settings):
    """How sources are read, and what stands in when there are none."""

    formats: dict[str, str] = Field(default_factory=dict)
    """By source name, the format of a source whose files leave it open."""
    demo_pictures: int = Field(150, ge=10)
    """Pictures in each of the two clean demo sources."""
    seed: int = 0
    """Decides the demo pictures."""


class CrawlReport(Versioned):
    FILE = "crawl.json"
    sources: dict[str, ImportReport]
    demo: list[str]
    """The sources that were generated."""

    def named_by_user(self, source: str) -> bool:
        return source not in self.demo


def _warn_of_losses(name: str, report: ImportReport, progress: Progress) -> None:
    for what, losses in (("boxes dropped", report.dropped), ("pictures or label files skipped", report.skipped)):
        if losses:
            progress.warn(f"{name}: {what}: {len(losses)}. The first is {losses[0].where}: {losses[0].reason}.")
    for note in report.notes[:_NOTES_SHOWN]:
        progress.warn(f"{name}: {note}")
    if len(report.notes) > _NOTES_SHOWN:
        progress.warn(f"{name}: all {len(report.notes)} notes are in {CrawlReport.FILE}.")


def crawl(sources: Mapping[str, Path], settings: CrawlSettings, out: Path, progress: Progress) -> CrawlReport:
    """Writes the data set `out/<name>` for each source, and `out/crawl.json`."""
    require_known(settings.formats, sources, "crawl.formats", "source")
    for name in sources:
        if not re.fullmatch(r"[^./\\][^/\\]*", name) or name == CrawlReport.FILE:
            raise VprimError(f"{name!r} cannot name a source. Use a plain folder name that does not start with a dot.")
    reports: dict[str, ImportReport] = {}
    with TemporaryDirectory() as scratch:
        folders = sources or write_demo_sources(Path(scratch), settings.demo_pictures, settings.seed)
        for name, folder in sorted(folders.items()):
            progress.advance(len(reports), len(folders))
            reports[name] = import_source(folder, out / name, name, settings.formats.get(name))
            if sources:
                _warn_of_losses(name, reports[name], progress)
    progress.advance(len(reports), len(reports))
    return CrawlReport(sources=reports, demo=[] if sources else list(reports)).save(out)
