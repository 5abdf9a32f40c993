"""What crawl, review and balance share: their JSON reports, and checking the names in their settings."""

import json
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import ClassVar, Self

from vprim.data.sample import Record
from vprim.errors import VprimError

FORMAT_VERSION = 1


class Report(Record):
    FILE: ClassVar[str]
    format_version: int = FORMAT_VERSION

    def save(self, folder: Path) -> Self:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.FILE).write_bytes(self.model_dump_json(indent=1).encode())
        return self

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / cls.FILE
        if not path.is_file():
            raise VprimError(f"{folder} has no {cls.FILE}. Run the {path.stem} stage first.")
        stored = json.loads(path.read_bytes())
        if stored.get("format_version") != FORMAT_VERSION:
            raise VprimError(f"{path} was written by another version of vprim. Run the {path.stem} stage again.")
        return cls.model_validate(stored)


def require_known(names: Iterable[str], known: Collection[str], setting: str, kind: str) -> None:
    by_lower = {name.lower(): name for name in known}
    for name in names:
        if name not in known:
            close = get_close_matches(name.lower(), by_lower, n=1)
            cure = f"Did you mean {by_lower[close[0]]!r}?" if close else f"There are: {', '.join(known) or 'none'}."
            raise VprimError(f"{setting} names {name!r}, and there is no such {kind}. {cure}")
