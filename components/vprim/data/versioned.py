"""JSON files that must keep opening in later releases."""

import json
from pathlib import Path
from typing import ClassVar, Self
from uuid import uuid4

from vprim.data.sample import Record
from vprim.errors import VprimError


class Versioned(Record):
    FILE: ClassVar[str]
    """Its name inside the folder that it describes."""
    VERSION: ClassVar[int] = 1

    format_version: int = 1

    def save(self, folder: Path, name: str | None = None) -> Self:
        """Readers see the old file or the new one, never a part."""
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{name or self.FILE}.{uuid4().hex}"
        partial.write_bytes(self.model_dump_json(indent=1).encode())
        partial.replace(folder / (name or self.FILE))
        return self

    @classmethod
    def load(cls, folder: Path, name: str | None = None) -> Self:
        path = folder / (name or cls.FILE)
        if not path.is_file():
            raise VprimError(f"{folder} has no {path.name}, so it is not what vprim expected here.")
        stored = json.loads(path.read_bytes())
        if stored.get("format_version") != cls.VERSION:
            raise VprimError(
                f"{path} has format {stored.get('format_version')}, and this vprim reads format {cls.VERSION}. "
                "Upgrade vprim."
            )
        return cls.model_validate(stored)
