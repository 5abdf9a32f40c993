"""A source as the user names it, as it is pinned, and as files on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import PositiveInt

from vprim.curation.importing import ImportOptions
from vprim.curation.remote.fetching import fetch, name_of_remote, pin
from vprim.curation.remote.source import RemoteSource, is_remote
from vprim.errors import VprimError
from vprim.judges.endpoint import EndpointSettings
from vprim.settings import Settings

Source = Path | RemoteSource


class ReadingSettings(Settings):
    max_source_bytes: PositiveInt = 5 * 2**30
    """Downloaded for one source."""
    endpoint: EndpointSettings | None = None
    """Reads the README of a table that has no mapping, and proposes one."""


def name_of_source(given: Path | str) -> str:
    if is_remote(given):
        return name_of_remote(str(given))
    path = Path(given).expanduser().resolve()
    return path.stem if path.is_file() else path.name


def locate(given: Path | str, max_bytes: int) -> Source:
    """Fixes what a remote source holds now. Nothing is downloaded."""
    return pin(str(given), max_bytes) if is_remote(given) else Path(given).expanduser()


@contextmanager
def on_this_machine(source: Source, options: ImportOptions) -> Iterator[tuple[Path, ImportOptions]]:
    """Where its files are, and how to import them. Errors name a remote source by its address."""
    if isinstance(source, Path):
        yield source, options
        return
    if source.problem:
        raise VprimError(source.problem)
    folder = fetch(source)
    remote = {"license": options.license or source.license, "inner_zips": True, "train_only": source.crawled}
    try:
        yield folder, options.model_copy(update=remote)
    except VprimError as error:
        raise VprimError(str(error).replace(str(folder), source.address)) from None
